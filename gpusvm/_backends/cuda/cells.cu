// Dealing a lone problem's pool into cells, and joining their moves. protocol.py states the rules.
#include "common.cuh"

// These three mirror _backends/types.py.
constexpr int CELLS = 8, LENGTH_SWEEPS = 4;
constexpr unsigned GOLDEN = 0x9E3779B9;

constexpr int THREADS = 1024, WARPS = THREADS / WARP;

// A block for each cell. Each warp counts the cell's members in a run of the pool, and then lists them.
template <typename T>
__global__ void __launch_bounds__(THREADS) deal_cells(
    const i64* rows, const double* coefficients, i64 positions,
    const i64* pool, int pool_size, const T* nearness,
    int size, i64* members, i64* member_rows, double* before, i64* centres, i64* draws) {
    __shared__ int found_by[WARPS];

    const int cell = blockIdx.x, lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const int run = (pool_size + THREADS - 1) / THREADS * WARP, first = warp * run + lane;
    const auto belongs = [&](int at) {
        if (at >= pool_size) return false;
        int nearest = at % CELLS;
        T most = nearness[nearest * pool_size + at];
#pragma unroll
        for (int other = 0; other < CELLS; ++other) {
            const T value = nearness[other * pool_size + at];
            if (value > most) most = value, nearest = other;
        }
        return nearest == cell && pool[at] >= 0;
    };
    const auto seat = [&](int slot, i64 v) {
        members[cell * size + slot] = v;
        member_rows[cell * size + slot] = rows[v < 0 ? 0 : v < positions ? v : v - positions];
        before[cell * size + slot] = v < 0 ? 0 : coefficients[v];
    };

    if (threadIdx.x == 0) centres[cell] = rows[unsigned(draws[cell] += CELLS) * GOLDEN * positions >> 32];

    int found = 0;
    for (int at = first; at < first + run; at += WARP) found += __popc(__ballot_sync(ALL_LANES, belongs(at)));
    if (lane == 0) found_by[warp] = found;
    __syncthreads();  // Each warp's members are counted.

    int next = warp_sum(lane < warp ? found_by[lane] : 0);
    for (int slot = warp_sum(found_by[lane]) + threadIdx.x; slot < size; slot += THREADS) seat(slot, -1);
    for (int at = first; at < first + run; at += WARP) {
        const bool joins = belongs(at);
        const unsigned joiners = __ballot_sync(ALL_LANES, joins);
        const int slot = next + __popc(joiners & ((1u << lane) - 1));
        if (joins && slot < size) seat(slot, pool[at]);
        next += __popc(joiners);
    }
}

// What is summed over a cell's move d: d·K·(each cell's move), d·gradient, and the coefficients
// that leave zero and that reach it. Zero is a bound, so no move crosses it.
enum Sum { SLOPE = CELLS, ENTERED, LEFT, SUMS };

// One block, of which each cell has four warps. It finds the lengths, and cuts the moves to them.
__global__ void __launch_bounds__(THREADS) shorten_moves(
    const double* scores, double* coefficients, const double* linear, i64 positions,
    int size, const i64* members, const double* before, const double* changes,
    double* cell_reports, double* lengths, double* report) {
    constexpr int TEAM = THREADS / CELLS, TEAM_WARPS = TEAM / WARP;
    __shared__ double parts[WARPS][SUMS], totals[CELLS][SUMS], length_of[CELLS];

    const int cell = threadIdx.x / TEAM, first = cell * size + threadIdx.x % TEAM, end = (cell + 1) * size;
    const double low = cell_reports[cell * WIDTH + EXTREMES];
    double sums[SUMS] = {};
    for (int slot = first; slot < end; slot += TEAM) {
        const i64 v = members[slot], position = v < positions ? v : v - positions;
        const double b = v < 0 ? 0 : coefficients[v], move = b - before[slot];
        if (move == 0) continue;
#pragma unroll
        for (int other = 0; other < CELLS; ++other) sums[other] += move * changes[other * positions + position];
        sums[SLOPE] += move * (scores[position] + linear[v] - low);
        sums[ENTERED] += before[slot] == 0, sums[LEFT] += b == 0;
    }
#pragma unroll
    for (int k = 0; k < SUMS; ++k) {
        const double sum = warp_sum(sums[k]);
        if (threadIdx.x % WARP == 0) parts[threadIdx.x / WARP][k] = sum;
    }
    __syncthreads();  // Each warp's sums are in.

    if (threadIdx.x < CELLS * SUMS) {
        const int own = threadIdx.x / SUMS, k = threadIdx.x % SUMS;
        double total = 0;
        for (int part = 0; part < TEAM_WARPS; ++part) total += parts[own * TEAM_WARPS + part][k];
        totals[own][k] = total;
    }
    __syncthreads();  // Each cell's sums are in.

    if (threadIdx.x == 0) {
        for (int c = 0; c < CELLS; ++c) length_of[c] = 0;
        for (int turn = 0; turn < LENGTH_SWEEPS * CELLS; ++turn) {
            const int c = turn % CELLS;
            double descent = -totals[c][SLOPE];
            for (int other = 0; other < CELLS; ++other) descent -= other == c ? 0 : totals[c][other] * length_of[other];
            length_of[c] = !(descent > 0) ? 0 : descent < totals[c][c] ? descent / totals[c][c] : 1;
        }
        double steps = 0, support = 0;
        for (int c = 0; c < CELLS; ++c) {
            lengths[c] = length_of[c];
            support += (length_of[c] > 0) * totals[c][ENTERED] - (length_of[c] == 1) * totals[c][LEFT];
            steps += cell_reports[c * WIDTH + STEPS], cell_reports[c * WIDTH + STEPS] = 0;
        }
        report[STEPS] += steps, report[NEW_SUPPORT] += support;
    }
    __syncthreads();  // The lengths are known.

    for (int slot = first; slot < end && length_of[cell] < 1; slot += TEAM) {
        const i64 v = members[slot];
        if (v < 0) continue;
        const double from = before[slot], to = coefficients[v], b = from + length_of[cell] * (to - from);
        coefficients[v] = lesser(greater(b, lesser(from, to)), greater(from, to));
    }
}

// A thread for each position.
__global__ void add_changes(const double* lengths, i64 positions, double* changes, double* scores) {
    const i64 position = i64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (position >= positions) return;
    double total = 0;
#pragma unroll
    for (int cell = 0; cell < CELLS; ++cell) total += lengths[cell] * changes[cell * positions + position];
    for (int cell = 0; cell < CELLS; ++cell) changes[cell * positions + position] = 0;
    scores[position] += total;
}
