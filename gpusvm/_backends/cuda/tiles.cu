// Kernel values for a ragged batch of jobs, gathered by row number.
//
// A block owns 64 targets of one job, and walks its sources 64 at a time. Each step fills a tile
// in shared memory. The tile is then either written out, or weighted and added to the targets'
// sums. No other block touches those sums, so there are no atomics and results repeat exactly.
#include "common.cuh"
#include "links.cuh"

constexpr int TILE = 64, THREADS = 256;
constexpr int PITCH = TILE + 4;  // keeps rows 16-byte aligned, and off each other's banks
constexpr int PATCH = 4;         // a thread computes PATCH x PATCH values

struct Work {
    const i64 *targets, *sources;
    const Job* jobs;
    i64 job_count, span;     // an item is TILE targets by `span` sources
    const double* weights;   // (columns, source_total); with no columns, values are written out
    i64 columns, source_total;
    double* sums;
};

__device__ inline int patch_target() { return threadIdx.x % (TILE / PATCH) * PATCH; }
__device__ inline int patch_source() { return threadIdx.x / (TILE / PATCH) * PATCH; }

template <typename T> struct Rows {
    const T* values;
    const int* indices;
    const i64* indptr;
    const T* shift;
};

// The totals of dense rows, staged through shared memory a few features at a time.
template <int TERM, typename T>
__device__ inline void dense_totals(const T* left, const T* right, i64 width, const i64* targets,
                                    const i64* sources, T (&totals)[PATCH][PATCH]) {
    constexpr int DEPTH = 64 / sizeof(T);
    __shared__ __align__(16) T across[DEPTH][PITCH];
    __shared__ __align__(16) T down[DEPTH][PITCH];

    for (i64 first = 0; first < width; first += DEPTH) {
        const int depth = int(lesser<i64>(DEPTH, width - first));
        for (int at = threadIdx.x; at < TILE * DEPTH; at += THREADS) {
            const int row = at / DEPTH, k = at % DEPTH;
            if (k < depth) {
                across[k][row] = left[targets[row] * width + first + k];
                down[k][row] = right[sources[row] * width + first + k];
            }
        }
        __syncthreads();  // The features are staged.
#pragma unroll 4
        for (int k = 0; k < depth; ++k)
#pragma unroll
            for (int s = 0; s < PATCH; ++s)
#pragma unroll
                for (int t = 0; t < PATCH; ++t)
                    totals[s][t] +=
                        term_of<TERM>(down[k][patch_source() + s], across[k][patch_target() + t]);
        __syncthreads();  // They may be overwritten.
    }
}

// The total of two CSR rows, by merging their sorted indices.
template <int TERM, typename T>
__device__ inline T sparse_total(const Rows<T>& left, i64 target, const Rows<T>& right, i64 source) {
    i64 a = left.indptr[target], b = right.indptr[source];
    const i64 a_end = left.indptr[target + 1], b_end = right.indptr[source + 1];
    T total = 0;
    while (a < a_end && b < b_end) {
        const int p = left.indices[a], q = right.indices[b];
        if (TERM != PRODUCT || p == q)
            total += term_of<TERM>(p <= q ? left.values[a] : T(0), q <= p ? right.values[b] : T(0));
        a += p <= q;
        b += q <= p;
    }
    if constexpr (TERM != PRODUCT) {
        for (; a < a_end; ++a) total += term_of<TERM>(left.values[a], T(0));
        for (; b < b_end; ++b) total += term_of<TERM>(T(0), right.values[b]);
    }
    return total;
}

template <typename T, bool SPARSE, int TERM> struct Computed {
    Rows<T> left, right;
    i64 width, degree;
    int link;
    T scale;

    __device__ T value(T total, i64 target, i64 source) const {
        const T argument = scale * total + (left.shift[target] + right.shift[source]);
        return apply_link(argument, total, link, degree);
    }

    __device__ void fill(const i64* targets, const i64* sources, T (*tile)[PITCH]) const {
        if constexpr (SPARSE) {
            for (int at = threadIdx.x; at < TILE * TILE; at += THREADS) {
                const i64 target = targets[at % TILE], source = sources[at / TILE];
                const T total = sparse_total<TERM>(left, target, right, source);
                tile[at / TILE][at % TILE] = value(total, target, source);
            }
        } else {
            T totals[PATCH][PATCH] = {};
            dense_totals<TERM>(left.values, right.values, width, targets, sources, totals);
#pragma unroll
            for (int s = 0; s < PATCH; ++s)
#pragma unroll
                for (int t = 0; t < PATCH; ++t) {
                    const int row = patch_source() + s, column = patch_target() + t;
                    tile[row][column] = value(totals[s][t], targets[column], sources[row]);
                }
        }
    }
};

template <typename T> struct Stored {
    const T* values;
    const i64 *starts, *block, *column;
    i64 blocks;

    __device__ void fill(const i64* targets, const i64* sources, double (*tile)[PITCH]) const {
        const int t = threadIdx.x % TILE;
        const i64 own_block = block[targets[t]], own_column = column[targets[t]];
        for (int s = threadIdx.x / TILE; s < TILE; s += THREADS / TILE)
            tile[s][t] = values[starts[sources[s] * blocks + own_block] + own_column];
    }
};

// The job that an item belongs to: the first whose items end after it.
__device__ inline const Job& find_job(const Work& work, i64 item) {
    i64 low = 0, high = work.job_count - 1;
    while (low < high) {
        const i64 middle = (low + high) / 2;
        if (work.jobs[middle].item_end <= item) low = middle + 1;
        else high = middle;
    }
    return work.jobs[low];
}

// Neighbouring threads write along whichever axis is contiguous.
template <typename T>
__device__ inline void write_tile(T (*tile)[PITCH], int height, int count, i64 target_stride,
                                  i64 source_stride, T* out) {
    const bool by_target = target_stride == 1;
    for (int at = threadIdx.x; at < TILE * TILE; at += THREADS) {
        const int t = by_target ? at % TILE : at / TILE, s = by_target ? at / TILE : at % TILE;
        if (t < count && s < height) out[t * target_stride + s * source_stride] = tile[s][t];
    }
}

// Four columns of weights at a time. Only the sum over one tile is taken in T.
template <typename T>
__device__ inline void weigh_tile(T (*tile)[PITCH], int height, int count, const Job& job,
                                  const Work& work, i64 first_source, double* out) {
    __shared__ T staged[THREADS / TILE][TILE];
    const int t = threadIdx.x % TILE, own = threadIdx.x / TILE;
    for (i64 first = 0; first < work.columns; first += THREADS / TILE) {
        const i64 column = first + own;
        const bool wanted = column < work.columns;
        if (wanted && t < height)
            staged[own][t] = T(work.weights[column * work.source_total + first_source + t]);
        __syncthreads();  // The weights are staged.
        if (wanted && t < count) {
            T sum = 0;
            for (int s = 0; s < height; ++s) sum += staged[own][s] * tile[s][t];
            out[t * job.row_stride + column * job.column_stride] += sum;
        }
        __syncthreads();  // They may be overwritten.
    }
}

template <typename T, typename Source>
__device__ inline void run_item(const Source& source, const Work& work, T* values) {
    __shared__ __align__(16) T tile[TILE][PITCH];
    __shared__ i64 targets[TILE];
    __shared__ i64 sources[TILE];

    const Job& job = find_job(work, blockIdx.x);
    const i64 panels = (job.target_count + TILE - 1) / TILE, item = job.item_end - 1 - blockIdx.x;
    const i64 target = item % panels * TILE, begin = item / panels * work.span;
    const i64 end = begin + lesser(work.span, job.source_count - begin);
    const i64 corner = job.out_start + target * job.row_stride;
    const int count = int(lesser<i64>(TILE, job.target_count - target)), own = threadIdx.x;

    // A partial tile repeats its last row, so that every read is of a valid row.
    if (own < TILE) targets[own] = work.targets[job.target_start + target + lesser(own, count - 1)];
    for (i64 at = begin; at < end; at += TILE) {
        const int height = int(lesser<i64>(TILE, end - at));
        const i64 first = job.source_start + at;
        if (own < TILE) sources[own] = work.sources[first + lesser(own, height - 1)];
        __syncthreads();  // The rows are named, and the last tile has been read.
        source.fill(targets, sources, tile);
        __syncthreads();  // The tile is full.
        if (work.columns > 0) {
            weigh_tile(tile, height, count, job, work, first, work.sums + corner);
            continue;
        }
        const i64 down = job.row_stride, across = job.column_stride;
        write_tile(tile, height, count, down, across, values + corner + at * across);
        if (job.mirrored)
            write_tile(tile, height, count, across, down,
                       values + job.out_start + target * across + at * down);
    }
}

template <typename T, bool SPARSE, int TERM>
__global__ void __launch_bounds__(THREADS, 2) computed_tiles(
    const T* left_values, const int* left_indices, const i64* left_indptr, const T* left_shift,
    const T* right_values, const int* right_indices, const i64* right_indptr, const T* right_shift,
    i64 width, int link, double scale, i64 degree,
    const i64* targets, const i64* sources, const Job* jobs, i64 job_count, i64 span,
    const double* weights, i64 columns, i64 source_total, double* sums, T* values) {
    const Rows<T> left{left_values, left_indices, left_indptr, left_shift};
    const Rows<T> right{right_values, right_indices, right_indptr, right_shift};
    const Work work{targets, sources, jobs, job_count, span, weights, columns, source_total, sums};
    run_item(Computed<T, SPARSE, TERM>{left, right, width, degree, link, T(scale)}, work, values);
}

template <typename T>
__global__ void __launch_bounds__(THREADS, 2) stored_tiles(
    const T* matrix, const i64* starts, const i64* block, const i64* column, i64 blocks,
    const i64* targets, const i64* sources, const Job* jobs, i64 job_count, i64 span,
    const double* weights, i64 columns, i64 source_total, double* sums, double* values) {
    const Work work{targets, sources, jobs, job_count, span, weights, columns, source_total, sums};
    run_item(Stored<T>{matrix, starts, block, column, blocks}, work, values);
}
