// How a block shares out a tile of kernel values. Include common.cuh first.
//
// Its threads form a square. Each holds the accumulators for a *patch* of the tile in registers:
// adjacent sources, and every sixteenth target, so that adjacent threads have adjacent targets.

constexpr int SIDE = 16, THREADS = SIDE * SIDE;

template <typename T, int TARGET_COUNT, int SOURCE_COUNT> struct Patch {
    using Value = T;
    static constexpr int TARGETS = TARGET_COUNT, SOURCES = SOURCE_COUNT;
    static constexpr int ACROSS = TARGETS / SIDE, DOWN = SOURCES / SIDE;
    T at[DOWN][ACROSS];

    __device__ static int target(int across) { return threadIdx.x % SIDE + SIDE * across; }
    __device__ static int source(int down) { return threadIdx.x / SIDE * DOWN + down; }

    // Call visit(value, its target, its source) for each value.
    template <typename Visit> __device__ void each(Visit visit) {
#pragma unroll
        for (int down = 0; down < DOWN; ++down)
#pragma unroll
            for (int across = 0; across < ACROSS; ++across)
                visit(at[down][across], target(across), source(down));
    }
};

// A tile's place in its job. A partial tile repeats its last row, so every read is of a valid row.
struct Tile {
    const i64 *targets, *sources;  // row numbers, in shared memory
    i64 first_target, first_source;
    int count, height;  // the targets and sources that are not repeats
};

template <typename T> struct Rows {
    const T* values;
    const int* indices;
    const i64* indptr;
};
