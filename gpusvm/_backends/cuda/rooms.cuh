// The distance from a coefficient to one of its bounds. Include common.cuh first.
//
// Coefficients need more digits than float has, and most cards run double at 1/64 of float's
// speed. So a float subproblem keeps each distance as the sum of two floats, which has 48 bits.

template <typename T> struct Room;

template <> struct Room<double> {
    double head;

    __device__ static Room of(double distance) { return {distance}; }
    __device__ double value() const { return head; }
    __device__ bool operator<(Room other) const { return head < other.head; }
    __device__ Room plus(Room other, double sign) const { return {head + sign * other.head}; }
};

template <> struct __align__(8) Room<float> {
    float head, tail;

    // Any room stays above zero, and an infinite one becomes one that sums can hold.
    __device__ static Room of(double distance) {
        distance = distance > 0 ? lesser(greater(distance, 1e-30), 1e30) : 0;
        return {float(distance), float(distance - float(distance))};
    }
    __device__ double value() const { return double(head) + tail; }
    __device__ bool operator<(Room other) const {
        return (head < other.head) | ((head == other.head) & (tail < other.tail));
    }

    // Knuth's two-sum recovers the rounding error of the heads' sum.
    __device__ Room plus(Room other, float sign) const {
        const float added = sign * other.head, sum = head + added, part = sum - head;
        const float rest = (head - (sum - part)) + (added - part) + (tail + sign * other.tail);
        const float rounded = sum + rest;
        return {rounded, rest - (rounded - sum)};
    }
};

// Where a coefficient b ends, given the rooms that it has left. The smaller has more digits.
template <typename T>
__device__ inline double moved_to(double b, double lower, double upper, Room<T> up, Room<T> down) {
    if (up.head <= 0) return upper;
    if (down.head <= 0) return lower;
    b += upper - b < b - lower ? Room<T>::of(upper - b).value() - up.value()
                               : down.value() - Room<T>::of(b - lower).value();
    return lesser(greater(b, lower), upper);
}
