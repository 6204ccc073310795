// SMO inside one working set, with second-order pair selection (Fan, Chen and Lin, 2005).
//
// A block is a problem and a thread is a variable, held in registers. A step raises b[i] and
// lowers b[j] by the same amount. i has the lowest gradient that can rise; j, among those that
// can fall, maximises the gain (g[j] - g[i])^2 / (K[i,i] + K[j,j] - 2 K[i,j]).
//
// Each choice is a reduction with one barrier: every warp posts its winner, and then every warp
// reduces the posts. The two choices post to different boards, so one's barrier also keeps the
// other's board from being overwritten while it is read. A warp lies within one group.
#include "common.cuh"

constexpr int MOST_SLOTS = 1024;
constexpr double FLATTEST = 1e-12;  // the curvature assumed where the true one is not positive

template <typename T> struct Extremes {
    T low[WARP], high[WARP];

    // Post this warp's lowest gradient that can rise and highest that can fall. Returns whether
    // this thread holds the lowest.
    __device__ bool post(T gradient, bool can_rise, bool can_fall) {
        const bool number = gradient == gradient;
        const T rising = can_rise && number ? gradient : infinity<T>();
        const T highest = warp_max(can_fall && number ? gradient : -infinity<T>());
        const bool lowest = first_lane(rising == warp_min(rising)) == int(threadIdx.x % WARP);
        if (lowest) low[threadIdx.x / WARP] = rising, high[threadIdx.x / WARP] = highest;
        return lowest;
    }

    // A group's extremes. Returns the warp that holds the low one.
    __device__ int read(int group, int warps, T& least, T& most) const {
        const int lane = threadIdx.x % WARP;
        const bool posted = lane / warps == group;
        const T own = posted ? low[lane] : infinity<T>();
        least = warp_min(own);
        most = warp_max(posted ? high[lane] : -infinity<T>());
        return first_lane(posted && own == least);
    }
};

struct Variable {
    double b, lower, upper;
};

// Take SMO steps, each in the group that violates most. Returns how many.
template <typename T>
__device__ inline int take_steps(Variable& own, T gradient, const T* block, int groups, double tol,
                                 int limit) {
    __shared__ Extremes<T> extremes;
    __shared__ int riser[WARP], faller[WARP];
    __shared__ T riser_diagonal[WARP], gains[WARP];
    __shared__ double headroom[WARP], lengths[WARP];

    const int size = blockDim.x, slot = threadIdx.x, lane = slot % WARP, warp = slot / WARP;
    const int warps = size / groups / WARP;
    const T diagonal = block[slot * size + slot];

    for (int steps = 0;; ++steps) {
        if (extremes.post(gradient, own.b < own.upper, own.b > own.lower))
            riser[warp] = slot, riser_diagonal[warp] = diagonal, headroom[warp] = own.upper - own.b;
        __syncthreads();  // The risers are posted.

        T low = 0, worst = -infinity<T>();
        int winner = 0;
        for (int group = 0; group < groups; ++group) {
            T least, most;
            const int holder = extremes.read(group, warps, least, most);
            if (most - least > worst) worst = most - least, low = least, winner = holder;
        }
        if (steps >= limit || !(worst > tol)) return steps;

        const int i = riser[winner];
        const T from_i = block[i * size + slot], slope = gradient - low;
        const double bend = double(riser_diagonal[winner]) + diagonal - 2.0 * from_i;
        const T curvature = T(greater(bend, FLATTEST));
        const bool eligible = warp / warps == winner / warps && own.b > own.lower && slope > 0;
        const T gain = eligible ? greater(slope * slope / curvature, T(0)) : T(0);
        if (first_lane(gain == warp_max(gain)) == lane) {
            const double room = lesser(headroom[winner], own.b - own.lower);
            faller[warp] = slot, gains[warp] = gain, lengths[warp] = lesser<double>(slope / curvature, room);
        }
        __syncthreads();  // The fallers are posted.

        const T posted = lane < size / WARP ? gains[lane] : T(0), most_gain = warp_max(posted);
        if (!(most_gain > 0)) return steps;
        const int holder = first_lane(posted == most_gain), j = faller[holder];
        const double step = lengths[holder];
        if (slot == i) own.b = step == own.upper - own.b ? own.upper : own.b + step;
        if (slot == j) own.b = step == own.b - own.lower ? own.lower : own.b - step;
        gradient += T(step) * (from_i - block[j * size + slot]);
    }
}

// The local gradient has the block's type. It is measured from the midpoint of its group's
// extremes, so float resolves it however small the violation has become.
template <typename T>
__global__ void __launch_bounds__(MOST_SLOTS) solve_subproblems(
    const double* scores, double* coefficients, const double* linear,
    const double* lower, const double* upper, i64 positions,
    const Request* requests, int groups, double reduction, i64 copies,
    const i64* members, const i64* member_rows, const T* blocks,
    i64* moved_rows, double* moved_by, double* reports) {
    __shared__ Extremes<double> extremes;
    __shared__ int moved_in[WARP], support_in[WARP];

    const int size = blockDim.x, slot = threadIdx.x, lane = slot % WARP, warp = slot / WARP;
    const int warps = size / groups / WARP;
    const Request request = requests[blockIdx.x];
    const i64 first = request.problem * size, v = members[first + slot];
    double* report = reports + i64(blockIdx.x) * WIDTH;

    Variable own = v < 0 ? Variable{0, 0, 0} : Variable{coefficients[v], lower[v], upper[v]};
    const double gradient = v < 0 ? 0 : scores[v % positions] + linear[v];
    if (slot == 0)
        for (int column = 0; column < WIDTH; ++column) report[column] = 0;
    extremes.post(gradient, own.b < own.upper, own.b > own.lower);
    __syncthreads();  // The first extremes are posted.

    double violation = -infinity<double>(), middle = 0;
    for (int group = 0; group < groups; ++group) {
        double low, high;
        extremes.read(group, warps, low, high);
        violation = greater(high - low, violation);
        if (warp / warps == group && fabs(low + high) < infinity<double>()) middle = (low + high) / 2;
        if (slot == 0) report[EXTREMES + 2 * group] = low, report[EXTREMES + 2 * group + 1] = high;
    }
    if (!(violation > request.tol)) return;

    const double target = greater(reduction * violation, request.tol / 2);
    const T local = v < 0 ? T(0) : T(gradient - middle);
    const T* block = blocks + request.problem / copies * size * size;
    const int steps = take_steps(own, local, block, groups, target, int(request.steps));

    const double before = v < 0 ? 0 : coefficients[v];
    const unsigned moved = __ballot_sync(ALL_LANES, own.b != before);
    const int support = warp_sum(int(before == 0) - int(own.b == 0));
    if (lane == 0) moved_in[warp] = __popc(moved), support_in[warp] = support;
    __syncthreads();  // Each warp's moves are counted.

    const bool counted = lane < size / WARP;
    const int earlier = warp_sum(lane < warp ? moved_in[lane] : 0);
    const int all_moved = warp_sum(counted ? moved_in[lane] : 0);
    const int all_support = warp_sum(counted ? support_in[lane] : 0);
    if (own.b != before) {
        const i64 place = first + earlier + __popc(moved & ((1u << lane) - 1));
        coefficients[v] = own.b;
        moved_rows[place] = member_rows[first + slot];
        moved_by[place] = own.b - before;
    }
    if (slot == 0) report[STEPS] = steps, report[MOVED] = all_moved, report[NEW_SUPPORT] = all_support;
}
