// What a block does with a source of kernel values: one item of one job.
//
// An item of `kernel_blocks` is one tile, which is written out. An item of `kernel_products` is a
// tile's targets by `span` sources, whose weighted values are added to the targets' sums. If a
// job's sources take several items, each has sums of its own, which `add_partials` then adds in
// order. No two blocks write one place, so there are no floating-point atomics and results repeat
// exactly.

struct Work {
    const i64 *targets, *sources;
    const Job* jobs;
    i64 job_count, span;
    const double* weights;  // (columns, source_total); with no columns, values are written out
    i64 columns, source_total;
    double *sums, *partials;  // partials is null, or (items, columns, a tile's targets)
};

// The job that an item belongs to: the first whose items end after it.
__device__ inline const Job& find_job(const Job* jobs, i64 count, i64 item) {
    i64 low = 0, high = count - 1;
    while (low < high) {
        const i64 middle = (low + high) / 2;
        if (jobs[middle].item_end <= item) low = middle + 1;
        else high = middle;
    }
    return jobs[low];
}

// A mirrored job takes both triangles from one of them.
template <typename Shape, typename T>
__device__ inline void write_patch(Shape& patch, const Tile& tile, const Job job, T* values) {
    const i64 down = job.row_stride, across = job.column_stride;
    T* const straight = values + job.out_start + tile.first_target * down + tile.first_source * across;
    T* const mirror = values + job.out_start + tile.first_target * across + tile.first_source * down;
    // How far the tile lies beyond the diagonal, clamped so that it fits an int.
    const int ahead = int(lesser<i64>(greater<i64>(tile.first_source - tile.first_target, -THREADS), THREADS));
    patch.each([&](T value, int t, int s) {
        if (t >= tile.count || s >= tile.height || (job.mirrored && s + ahead < t)) return;
        straight[t * down + s * across] = value;
        if (job.mirrored) mirror[t * across + s * down] = value;
    });
}

// Add one column of weights' sums to `out`, which is this thread's target's. Only the sum over one
// tile is taken in the values' type.
template <typename Shape>
__device__ inline void weigh_patch(const Shape& patch, const Tile& tile, const double* weights,
                                   double* out) {
    using T = typename Shape::Value;
    __shared__ T staged[Shape::SOURCES], patch_sums[SIDE][Shape::TARGETS + SIDE];
    const int own = threadIdx.x;
    if (own < Shape::SOURCES) staged[own] = own < tile.height ? T(weights[own]) : T(0);
    const double before = own < tile.count ? *out : 0;
    __syncthreads();  // The weights are staged.
#pragma unroll
    for (int across = 0; across < Shape::ACROSS; ++across) {
        T sum = 0;
#pragma unroll
        for (int down = 0; down < Shape::DOWN; ++down) sum += staged[Shape::source(down)] * patch.at[down][across];
        patch_sums[own / SIDE][Shape::target(across)] = sum;
    }
    __syncthreads();  // Each patch is summed.
    if (own >= tile.count) return;
    T sum = 0;
#pragma unroll
    for (int row = 0; row < SIDE; ++row) sum += patch_sums[row][own];
    *out = before + sum;
}

template <typename Source, typename T>
__device__ inline void run_item(const Source& source, const Work& work, T* values) {
    using Shape = typename Source::Shape;
    __shared__ i64 targets[Shape::TARGETS], sources[Shape::SOURCES];

    const Job& job = find_job(work.jobs, work.job_count, blockIdx.x);
    const i64 panels = (job.target_count + Shape::TARGETS - 1) / Shape::TARGETS;
    const i64 item = job.item_end - 1 - blockIdx.x;
    Tile tile{targets, sources, item % panels * Shape::TARGETS, item / panels * work.span};
    tile.count = int(lesser<i64>(Shape::TARGETS, job.target_count - tile.first_target));
    const i64 end = tile.first_source + lesser(work.span, job.source_count - tile.first_source);
    if (job.mirrored && end <= tile.first_target) return;

    const int own = threadIdx.x;
    if (own < Shape::TARGETS)
        targets[own] = work.targets[job.target_start + tile.first_target + lesser(own, tile.count - 1)];
    double* const sums = work.partials ? work.partials : work.sums;
    const i64 stride = work.partials ? Shape::TARGETS : job.column_stride;
    const i64 place = work.partials ? blockIdx.x * work.columns * Shape::TARGETS + own
                                    : job.out_start + (tile.first_target + own) * job.row_stride;
    if (work.partials && own < tile.count)
        for (i64 column = 0; column < work.columns; ++column) sums[place + column * stride] = 0;

    for (; tile.first_source < end; tile.first_source += Shape::SOURCES) {
        tile.height = int(lesser<i64>(Shape::SOURCES, end - tile.first_source));
        const i64 first = job.source_start + tile.first_source;
        if (own < Shape::SOURCES) sources[own] = work.sources[first + lesser(own, tile.height - 1)];
        // A tile whose lone column of weights is all zeros is skipped.
        const bool matters = work.columns != 1 || (own < tile.height && work.weights[first + own] != 0);
        if (!__syncthreads_or(matters)) continue;  // The rows are named.

        Shape patch{};
        source.fill(tile, job, patch);
        if (work.columns == 0) return write_patch(patch, tile, job, values);
        for (i64 column = 0; column < work.columns; ++column)
            weigh_patch(patch, tile, work.weights + column * work.source_total + first, sums + place + column * stride);
    }
}
