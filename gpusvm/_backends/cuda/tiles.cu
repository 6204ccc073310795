// Kernel values for a ragged batch of jobs, gathered by row number, from each kind of source.
#include "common.cuh"
#include "epilogues.cuh"
#include "patch.cuh"
#include "dense.cuh"
#include "sparse.cuh"
#include "items.cuh"

// Turns totals into kernel values.
template <typename T> struct Formula {
    const T *left_shift, *right_shift;
    i64 degree;
    int epilogue;
    T scale;

    template <typename Shape> __device__ void apply(const Tile& tile, Shape& patch) const {
        const auto argument = [&](T total, int t, int s) {
            return scale * total + (left_shift[tile.targets[t]] + right_shift[tile.sources[s]]);
        };
        if (epilogue == EXP2 && sizeof(T) == 4)
            patch.each([&](T& value, int t, int s) { value = decay(argument(value, t, s)); });
        else
            patch.each([&](T& value, int t, int s) { value = apply_epilogue(argument(value, t, s), value, epilogue, degree); });
    }
};

template <typename T, bool SPARSE> struct PatchOf { using Shape = DensePatch<T>; };
template <typename T> struct PatchOf<T, true> { using Shape = SparsePatch<T>; };

template <typename T, bool SPARSE, int TERM> struct Computed {
    using Shape = typename PatchOf<T, SPARSE>::Shape;
    Rows<T> left, right;
    i64 width;
    Formula<T> formula;

    __device__ void fill(const Tile& tile, const Job&, Shape& patch) const {
        if constexpr (SPARSE) add_sparse<TERM>(left, right, tile, patch);
        else add_dense<TERM>(left, right, width, tile, patch);
        formula.apply(tile, patch);
    }
};

// Totals that cuBLAS has computed for a lone job, with a row for each source.
template <typename T> struct Multiplied {
    using Shape = Patch<T, 64, 64>;
    const T* totals;
    Formula<T> formula;

    __device__ void fill(const Tile& tile, const Job& job, Shape& patch) const {
        const T* corner = totals + tile.first_source * job.target_count + tile.first_target;
        patch.each([&](T& total, int t, int s) {
            total = corner[lesser(s, tile.height - 1) * job.target_count + lesser(t, tile.count - 1)];
        });
        formula.apply(tile, patch);
    }
};

template <typename In, typename Out> struct Stored {
    using Shape = Patch<Out, 64, 64>;
    const In* values;
    const i64 *starts, *block, *column;
    i64 blocks;

    __device__ void fill(const Tile& tile, const Job&, Shape& patch) const {
        patch.each([&](Out& value, int t, int s) {
            const i64 target = tile.targets[t], own_block = block[target];
            value = values[starts[tile.sources[s] * blocks + own_block] + column[target]];
        });
    }
};

template <typename T, bool SPARSE, int TERM>
__global__ void __launch_bounds__(THREADS, 2) computed_tiles(
    const T* left_values, const int* left_indices, const i64* left_indptr,
    const T* right_values, const int* right_indices, const i64* right_indptr, i64 width,
    const T* left_shift, const T* right_shift, int epilogue, double scale, i64 degree,
    const i64* targets, const i64* sources, const Job* jobs, i64 job_count, i64 span,
    const double* weights, i64 columns, i64 source_total, double* sums, double* partials, T* values) {
    const Rows<T> left{left_values, left_indices, left_indptr};
    const Rows<T> right{right_values, right_indices, right_indptr};
    const Formula<T> formula{left_shift, right_shift, degree, epilogue, T(scale)};
    const Work work{targets, sources, jobs, job_count, span, weights, columns, source_total, sums, partials};
    run_item(Computed<T, SPARSE, TERM>{left, right, width, formula}, work, values);
}

template <typename T>
__global__ void __launch_bounds__(THREADS, 2) multiplied_tiles(
    const T* totals, const T* left_shift, const T* right_shift, int epilogue, double scale, i64 degree,
    const i64* targets, const i64* sources, const Job* jobs, i64 job_count, i64 span,
    const double* weights, i64 columns, i64 source_total, double* sums, double* partials, T* values) {
    const Formula<T> formula{left_shift, right_shift, degree, epilogue, T(scale)};
    const Work work{targets, sources, jobs, job_count, span, weights, columns, source_total, sums, partials};
    run_item(Multiplied<T>{totals, formula}, work, values);
}

template <typename In, typename Out>
__global__ void __launch_bounds__(THREADS, 2) stored_tiles(
    const In* matrix, const i64* starts, const i64* block, const i64* column, i64 blocks,
    const i64* targets, const i64* sources, const Job* jobs, i64 job_count, i64 span,
    const double* weights, i64 columns, i64 source_total, double* sums, double* partials, Out* values) {
    const Work work{targets, sources, jobs, job_count, span, weights, columns, source_total, sums, partials};
    run_item(Stored<In, Out>{matrix, starts, block, column, blocks}, work, values);
}

// Launched like the product, with a thread for each target of a tile. The block of a panel's first
// item adds up all of that panel's.
__global__ void add_partials(const Job* jobs, i64 job_count, i64 span, i64 columns,
                             const double* partials, double* sums) {
    const Job job = find_job(jobs, job_count, blockIdx.x);
    const i64 width = blockDim.x;
    const i64 panels = (job.target_count + width - 1) / width;
    const i64 item = job.item_end - 1 - blockIdx.x;
    const i64 target = item * width + threadIdx.x;
    if (target >= job.target_count) return;
    for (i64 column = 0; column < columns; ++column) {
        double sum = 0;
        for (i64 piece = 0; piece * span < job.source_count; ++piece)
            sum += partials[((blockIdx.x - piece * panels) * columns + column) * width + threadIdx.x];
        sums[job.out_start + target * job.row_stride + column * job.column_stride] += sum;
    }
}
