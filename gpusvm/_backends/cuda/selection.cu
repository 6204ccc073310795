// Choosing working sets, and finding the rows that still matter. protocol.py states the rules.
#include "common.cuh"

constexpr int SELECT_THREADS = 256;
constexpr int BUCKETS = 8;                          // in a block: adjacent, so reads coalesce
constexpr int SCANNERS = SELECT_THREADS / BUCKETS;  // threads that share a bucket

struct Candidate {
    double key;
    i64 variable;

    // Keep the lower key, and of equal keys the lower variable.
    __device__ void offer(double other_key, i64 other) {
        if (other_key < key || (other_key == key && other < variable)) *this = {other_key, other};
    }
};

// A block serves eight buckets of one group of one problem.
__global__ void __launch_bounds__(SELECT_THREADS, 2) select_sets(
    const i64* rows, const double* scores, const double* coefficients, const double* linear,
    const double* lower, const double* upper, i64 positions, int sides,
    const Request* requests, int groups, int size, i64* members, i64* member_rows) {
    __shared__ Candidate risers[SCANNERS][BUCKETS];
    __shared__ Candidate fallers[SCANNERS][BUCKETS];

    const int buckets = size / (4 * groups), blocks = buckets / BUCKETS;
    const int own = threadIdx.x % BUCKETS, scanner = threadIdx.x / BUCKETS;
    const int bucket = blockIdx.x % blocks * BUCKETS + own, group = blockIdx.x / blocks % groups;
    const Request request = requests[blockIdx.x / (blocks * groups)];
    const i64 first_slot = request.problem * size + group * 4 * buckets + bucket;

    i64 best = -1, second = -1;
    int best_rank = 0, second_rank = 0;
    for (int slot = 3; slot >= 0; --slot) {
        const i64 v = members[first_slot + slot * buckets];
        const int rank = v < 0 ? 0 : 1 + (lower[v] < coefficients[v] && coefficients[v] < upper[v]);
        if (rank > best_rank) second = best, second_rank = best_rank, best = v, best_rank = rank;
        else if (rank > second_rank) second = v, second_rank = rank;
    }

    Candidate riser{infinity<double>(), -1}, faller = riser;
    for (int side = 0; side < sides; ++side)
        for (i64 at = bucket + scanner * buckets; at < request.count; at += SCANNERS * buckets) {
            const i64 position = request.start + at, v = side * positions + position;
            const double b = coefficients[v], gradient = scores[position] + linear[v];
            if (v == best || v == second || (groups == 2 && int(lower[v] < 0) != group)) continue;
            if (b < upper[v]) riser.offer(gradient, v);
            if (b > lower[v]) faller.offer(-gradient, v);
        }
    risers[scanner][own] = riser;
    fallers[scanner][own] = faller;
    __syncthreads();  // All candidates are in, and the old members have been read.

    if (scanner > 0) return;
    for (int other = 1; other < SCANNERS; ++other) {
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
__global__ void __launch_bounds__(SELECT_THREADS) screen_rows(
    const double* scores, const double* coefficients, const double* linear,
    const double* lower, const double* upper, i64 positions, int sides,
    const Request* requests, int groups, i64 blocks, const double* extremes,
    bool* active, i64* counts) {
    const i64 number = blockIdx.x / blocks, at = blockIdx.x % blocks * SELECT_THREADS + threadIdx.x;
    const Request request = requests[number];
    bool matters = false;
    if (at < request.count) {
        for (int side = 0; side < sides; ++side) {
            const i64 v = side * positions + request.start + at;
            const double gradient = scores[request.start + at] + linear[v];
            const double* own = extremes + 2 * (number * groups + (groups == 2 && lower[v] < 0));
            matters |= coefficients[v] < upper[v] && gradient <= own[1];
            matters |= coefficients[v] > lower[v] && gradient >= own[0];
        }
        active[request.start + at] = matters;
    }
    const unsigned long long found = __popc(__ballot_sync(ALL_LANES, matters));
    if (threadIdx.x % WARP == 0 && found) atomicAdd((unsigned long long*)counts + number, found);
}
