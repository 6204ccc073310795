// Choosing working sets, and finding the rows that still matter. protocol.py states the rules.
#include "common.cuh"

constexpr int MOST_THREADS = 1024, SCREEN_THREADS = 256;
constexpr int BUCKETS = 8;  // in a block: adjacent, so reads coalesce

struct Candidate {
    double key;
    i64 variable;

    // Keep the lower key, and of equal keys the lower variable.
    __device__ void offer(double other_key, i64 other) {
        if (other_key < key || (other_key == key && other < variable)) *this = {other_key, other};
    }
};

// The best of those that a warp's threads hold for the same bucket.
__device__ inline Candidate best_in_warp(Candidate own) {
    for (int gap = BUCKETS; gap < WARP; gap *= 2)
        own.offer(__shfl_xor_sync(ALL_LANES, own.key, gap), __shfl_xor_sync(ALL_LANES, own.variable, gap));
    return own;
}

// A block serves eight buckets of one constraint of one problem. Its threads stride through each.
__global__ void __launch_bounds__(MOST_THREADS) select_sets(
    const i64* rows, const double* scores, const double* coefficients, const double* linear,
    const double* lower, const double* upper, i64 positions, int sides,
    const Request* requests, int constraints, int size, i64* members, i64* member_rows) {
    __shared__ Candidate risers[MOST_THREADS / WARP][BUCKETS], fallers[MOST_THREADS / WARP][BUCKETS];

    const int buckets = size / (4 * constraints), blocks = buckets / BUCKETS;
    const int own = threadIdx.x % BUCKETS, scanner = threadIdx.x / BUCKETS;
    const int bucket = blockIdx.x % blocks * BUCKETS + own;
    const int constraint = blockIdx.x / blocks % constraints;
    const Request request = requests[blockIdx.x / (blocks * constraints)];
    const i64 first_slot = request.problem * size + constraint * 4 * buckets + bucket;

    // Keep two old members: free ones first, and then the newer.
    i64 best = -1, second = -1;
    int best_rank = 0, second_rank = 0;  // 0 if vacant, 1 at a bound, 2 if free
    for (int slot = 3; slot >= 0; --slot) {
        const i64 v = members[first_slot + slot * buckets];
        const int rank = v < 0 ? 0 : 1 + (lower[v] < coefficients[v] && coefficients[v] < upper[v]);
        if (rank > best_rank) {
            second = best;
            second_rank = best_rank;
            best = v;
            best_rank = rank;
        } else if (rank > second_rank) {
            second = v;
            second_rank = rank;
        }
    }

    // Of the other variables, find the extremes of I_up and of I_low.
    Candidate riser{infinity<double>(), -1}, faller = riser;
    const int stride = blockDim.x / BUCKETS * buckets;
    for (int side = 0; side < sides; ++side)
#pragma unroll 2
        for (i64 at = bucket + scanner * buckets; at < request.count; at += stride) {
            const i64 position = request.start + at, v = side * positions + position;
            const double b = coefficients[v], least = lower[v], most = upper[v];
            const double gradient = scores[position] + linear[v];
            const bool eligible = (v != best) & (v != second) & ((constraints == 1) | (int(least < 0) == constraint));
            riser.offer(eligible & (b < most) ? gradient : infinity<double>(), v);
            faller.offer(eligible & (b > least) ? -gradient : infinity<double>(), v);
        }
    riser = best_in_warp(riser);
    faller = best_in_warp(faller);
    if (threadIdx.x % WARP < BUCKETS) {
        risers[threadIdx.x / WARP][own] = riser;
        fallers[threadIdx.x / WARP][own] = faller;
    }
    __syncthreads();  // All candidates are in, and the old members have been read.

    if (scanner > 0) return;
    for (int other = 1; other < blockDim.x / WARP; ++other) {
        riser.offer(risers[other][own].key, risers[other][own].variable);
        faller.offer(fallers[other][own].key, fallers[other][own].variable);
    }
    const i64 falling = faller.variable == riser.variable ? -1 : faller.variable;
    const i64 chosen[4] = {second, best, riser.variable, falling};
#pragma unroll
    for (int slot = 0; slot < 4; ++slot) {
        const i64 v = chosen[slot];
        members[first_slot + slot * buckets] = v;
        member_rows[first_slot + slot * buckets] = rows[v < 0 ? request.start : v % positions];
    }
}

// A thread for each position, and `blocks` blocks for each request. The counts start at zero.
__global__ void __launch_bounds__(SCREEN_THREADS) screen_rows(
    const double* scores, const double* coefficients, const double* linear,
    const double* lower, const double* upper, i64 positions, int sides,
    const Request* requests, int constraints, i64 blocks, const double* extremes,
    bool* active, i64* counts) {
    const i64 number = blockIdx.x / blocks;
    const i64 at = blockIdx.x % blocks * SCREEN_THREADS + threadIdx.x;
    const Request request = requests[number];
    bool matters = false;
    if (at < request.count) {
        for (int side = 0; side < sides; ++side) {
            const i64 v = side * positions + request.start + at;
            const double gradient = scores[request.start + at] + linear[v];
            const double* own = extremes + 2 * (number * constraints + (constraints == 2 && lower[v] < 0));
            matters |= coefficients[v] < upper[v] && gradient <= own[1];
            matters |= coefficients[v] > lower[v] && gradient >= own[0];
        }
        active[request.start + at] = matters;
    }
    const unsigned long long found = __popc(__ballot_sync(ALL_LANES, matters));
    if (threadIdx.x % WARP == 0 && found) atomicAdd((unsigned long long*)counts + number, found);
}
