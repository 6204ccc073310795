// The totals of dense rows, staged through shared memory a few features at a time.
// Each stage is fetched into registers while the one before is being multiplied.

template <typename T> using DensePatch = Patch<T, 512 / sizeof(T), 64>;

// One side's share of a stage: each thread fetches one feature of a few rows.
template <typename T, int ROWS> struct Fetcher {
    static constexpr int DEPTH = 64 / sizeof(T), STRIDE = THREADS / DEPTH, COUNT = ROWS / STRIDE;
    using Stage = Four<T>[DEPTH][ROWS / 4 + 1];  // The extra four avoid bank conflicts.
    const T* rows[COUNT];
    T values[COUNT];

    __device__ static int feature() { return threadIdx.x % DEPTH; }
    __device__ static int place(int n) { return threadIdx.x / DEPTH + n * STRIDE; }

    // Features past the end are zeros, which add nothing to any total.
    __device__ void fetch(i64 first, i64 width) {
#pragma unroll
        for (int n = 0; n < COUNT; ++n) values[n] = first + feature() < width ? rows[n][first] : T(0);
    }
    __device__ void store(Stage& stage) const {
#pragma unroll
        for (int n = 0; n < COUNT; ++n) stage[feature()][place(n) / 4].at[place(n) % 4] = values[n];
    }
};

template <int TERM, typename T, typename Shape>
__device__ inline void add_dense(const Rows<T>& left, const Rows<T>& right, i64 width,
                                 const Tile& tile, Shape& totals) {
    Fetcher<T, Shape::TARGETS> targets;
    Fetcher<T, Shape::SOURCES> sources;
    __shared__ typename decltype(targets)::Stage across;
    __shared__ typename decltype(sources)::Stage down;
    constexpr int DEPTH = decltype(targets)::DEPTH;

    // Targets are staged in the order that puts four of a patch side by side.
#pragma unroll
    for (int n = 0; n < targets.COUNT; ++n) {
        const int place = targets.place(n);
        const int target = place / 64 * 64 + place % 4 * SIDE + place % 64 / 4;
        targets.rows[n] = left.values + tile.targets[target] * width + targets.feature();
    }
#pragma unroll
    for (int n = 0; n < sources.COUNT; ++n)
        sources.rows[n] = right.values + tile.sources[sources.place(n)] * width + sources.feature();

    targets.fetch(0, width);
    sources.fetch(0, width);
#pragma unroll 1
    for (i64 first = 0; first < width; first += DEPTH) {
        targets.store(across);
        sources.store(down);
        __syncthreads();  // The features are staged.
        targets.fetch(first + DEPTH, width);
        sources.fetch(first + DEPTH, width);
        const int depth = int(lesser<i64>(DEPTH, width - first));
        constexpr int AT_ONCE = TERM == CHI2 ? 1 : 4;  // A division is long enough as it is.
#pragma unroll 1
        for (int done = 0; done < depth; done += AT_ONCE)
#pragma unroll
            for (int k = 0; k < AT_ONCE; ++k) {
                const Four<T> z = down[done + k][threadIdx.x / SIDE];
#pragma unroll
                for (int half = 0; half < Shape::ACROSS / 4; ++half) {
                    const Four<T> x = across[done + k][half * SIDE + threadIdx.x % SIDE];
#pragma unroll
                    for (int n = 0; n < 16; ++n)
                        totals.at[n / 4][4 * half + n % 4] += term_of<TERM>(z.at[n / 4], x.at[n % 4]);
                }
            }
        __syncthreads();  // The stage may be overwritten.
    }
}
