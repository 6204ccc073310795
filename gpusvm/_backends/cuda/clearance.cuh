// A clearance is the distance from a coefficient to one of its bounds. Include common.cuh first.
//
// Coefficients need more digits than float has, and most cards run double at 1/64 of float's
// speed. So a float subproblem keeps each distance as the sum of two floats, which has 48 bits.

template <typename T> struct Clearance;

template <> struct Clearance<double> {
    double head;

    __device__ static Clearance of(double distance) { return {distance}; }
    __device__ double value() const { return head; }
    __device__ bool operator<(Clearance other) const { return head < other.head; }
    __device__ Clearance plus(Clearance other, double sign) const { return {head + sign * other.head}; }
};

template <> struct __align__(8) Clearance<float> {
    float head, tail;

    // Any clearance stays above zero, and an infinite one becomes one that sums can hold.
    __device__ static Clearance of(double distance) {
        distance = distance > 0 ? lesser(greater(distance, 1e-30), 1e30) : 0;
        return {float(distance), float(distance - float(distance))};
    }
    __device__ double value() const { return double(head) + tail; }
    __device__ bool operator<(Clearance other) const {
        return (head < other.head) | ((head == other.head) & (tail < other.tail));
    }

    // Knuth's two-sum recovers the rounding error of the heads' sum.
    __device__ Clearance plus(Clearance other, float sign) const {
        const float added = sign * other.head;
        const float sum = head + added;
        const float absorbed = sum - head;
        const float rest = (head - (sum - absorbed)) + (added - absorbed) + (tail + sign * other.tail);
        const float rounded = sum + rest;
        return {rounded, rest - (rounded - sum)};
    }
};

// Where a coefficient b ends, given the clearances that it has left. The smaller has more digits.
template <typename T>
__device__ inline double moved_to(double b, double lower, double upper, Clearance<T> up, Clearance<T> down) {
    if (up.head <= 0) return upper;
    if (down.head <= 0) return lower;
    if (upper - b < b - lower) b += Clearance<T>::of(upper - b).value() - up.value();
    else b += down.value() - Clearance<T>::of(b - lower).value();
    return lesser(greater(b, lower), upper);
}
