// One working set to a block: gathering its variables, running SMO on them, and listing the moves.
#include "common.cuh"
#include "pair_updates.cuh"

struct Variable {
    double b, lower, upper;
};

// The local gradient has the block's type. It is measured from the midpoint of its constraint's
// extremes, so float resolves it however small the violation has become.
template <typename T>
__global__ void __launch_bounds__(MOST_SLOTS / OWN, 1) solve_subproblems(
    const double* scores, double* coefficients, const double* linear,
    const double* lower, const double* upper, i64 positions,
    const Request* requests, int constraints, double reduction, T relaxation, i64 folds, int size,
    const i64* members, const i64* member_rows, const T* blocks,
    i64* moved_rows, double* moved_by, double* reports) {
    __shared__ Shared<T> all;
    __shared__ Board<double> lows, highs;
    __shared__ int moved_in[MOST_WARPS], support_in[MOST_WARPS];

    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    const int share = size / constraints;
    const int place = threadIdx.x % (blockDim.x / constraints) * OWN;
    const Request request = requests[blockIdx.x];
    const i64 set_start = request.problem * size;
    const T* block = blocks + request.problem / folds * size * size;
    double* report = reports + i64(blockIdx.x) * WIDTH;

    Slots<T> own{};
    own.constraint = warp / (warps / constraints);
    own.entry = own.constraint * 4 + warp % (warps / constraints);
    own.has_slots = place < share;
    own.first = own.has_slots ? own.constraint * share + place : 0;
    const auto member = [&](int k) { return own.has_slots ? members[set_start + own.first + k] : -1; };
    const auto variable = [&](i64 v) {
        return v < 0 ? Variable{0, 0, 0} : Variable{coefficients[v], lower[v], upper[v]};
    };
    lows.clear();
    highs.clear();
    all.lows.clear();
    all.highs.clear();
    all.gains.clear();
    __syncthreads();  // The boards are clear.

    // Gather the variables, and find each constraint's extremes.
    double gradient[OWN];
    Four<i64> rising, falling;
#pragma unroll
    for (int k = 0; k < OWN; ++k) {
        const i64 v = member(k);
        const auto [b, least, most] = variable(v);
        gradient[k] = v < 0 ? 0 : scores[v < positions ? v : v - positions] + linear[v];
        own.can_rise |= (b < most) << k;
        own.can_fall |= (b > least) << k;
        const bool is_number = gradient[k] == gradient[k];
        rising.at[k] = b < most && is_number ? key_of(gradient[k]) : nobody<double>();
        falling.at[k] = b > least && is_number ? ~key_of(gradient[k]) : nobody<double>();
        if (!own.has_slots) continue;
        const int slot = own.first + k;
        all.up[slot] = Clearance<T>::of(most - b);
        all.down[slot] = Clearance<T>::of(b - least);
        all.diagonal[slot / OWN].at[k] = own.diagonal.at[k] = block[slot * size + slot];
        moved_rows[set_start + slot] = member_rows[set_start + slot];
        moved_by[set_start + slot] = 0;
    }
    lows.post(own.entry, rising);
    highs.post(own.entry, falling);
    __syncthreads();  // The first extremes are posted.

    const auto extreme = [](i64 key) { return key == nobody<double>() ? infinity<double>() : number_of(key); };
    double violation = -infinity<double>(), middle = 0;
    const auto [low_key, other_low] = lows.best(constraints);
    const auto [high_key, other_high] = highs.best(constraints);
    for (int constraint = 0; constraint < constraints; ++constraint) {
        const double low = extreme(constraint ? other_low : low_key);
        const double high = -extreme(constraint ? other_high : high_key);
        violation = greater(high - low, violation);
        if (own.constraint == constraint && fabs(low + high) < infinity<double>()) middle = (low + high) / 2;
        if (threadIdx.x == 0) {
            report[EXTREMES + 2 * constraint] = low;
            report[EXTREMES + 2 * constraint + 1] = high;
        }
    }
    if (threadIdx.x == 0) report[MOVED] = 0;
    if (!(violation > request.tol)) return;

#pragma unroll
    for (int k = 0; k < OWN; ++k) own.gradient.at[k] = T(gradient[k] - middle);
    const T target = T(greater(reduction * violation, request.tol / 2));
    const int limit = int(request.steps);
    const int steps = constraints == 1 ? take_steps<1>(own, all, block, size, relaxation, target, limit)
                                       : take_steps<2>(own, all, block, size, relaxation, target, limit);

    // Write the coefficients back, and list the moves in the order of their slots.
    double change[OWN];
    int earlier = 0;  // moves that are listed before this thread's
    int moved = 0, support = 0;
#pragma unroll
    for (int k = 0; k < OWN; ++k) {
        const i64 v = member(k);
        const auto [before, least, most] = variable(v);
        const int slot = own.first + k;
        const double b = v < 0 ? 0 : moved_to(before, least, most, all.up[slot], all.down[slot]);
        if (b != before) coefficients[v] = b;
        change[k] = b - before;
        support += int(before == 0) - int(b == 0);
        const unsigned movers = __ballot_sync(ALL_LANES, change[k] != 0);
        earlier += __popc(movers & ((1u << lane) - 1));
        moved += __popc(movers);
    }
    support = warp_sum(support);
    if (lane == 0) {
        moved_in[warp] = moved;
        support_in[warp] = support;
    }
    __syncthreads();  // Each warp's moves are counted.

    moved = support = 0;
    for (int other = 0; other < warps; ++other) {
        earlier += other < warp ? moved_in[other] : 0;
        moved += moved_in[other];
        support += support_in[other];
    }
#pragma unroll
    for (int k = 0; k < OWN; ++k)
        if (change[k] != 0) {
            moved_rows[set_start + earlier] = member_rows[set_start + own.first + k];
            moved_by[set_start + earlier++] = change[k];
        }
    if (threadIdx.x == 0) {
        report[STEPS] += steps;
        report[MOVED] = moved;
        report[NEW_SUPPORT] += support;
    }
}
