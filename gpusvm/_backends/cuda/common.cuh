// Types and warp reductions for all kernels. NVRTC has no standard headers, so none is used.

typedef long long i64;

// These mirror JOB, REQUEST and Report in _backends/types.py.
struct Job {
    i64 target_start, target_count, source_start, source_count;
    i64 out_start, row_stride, column_stride, mirrored, item_end;
};

struct Request {
    i64 problem, start, count, steps;
    double tol;
};

enum Report { EXTREMES = 0, STEPS = 4, MOVED = 5, NEW_SUPPORT = 6, WIDTH = 7 };

[[maybe_unused]] constexpr int WARP = 32;
[[maybe_unused]] constexpr unsigned ALL_LANES = 0xffffffffu;

template <typename T> __device__ inline T infinity() {
    return T(__longlong_as_double(0x7ff0000000000000LL));
}

template <typename T> __device__ inline T lesser(T a, T b) { return a < b ? a : b; }
template <typename T> __device__ inline T greater(T a, T b) { return a > b ? a : b; }

// Each reduction gives every lane the same answer, provided that no lane holds NaN.
template <typename T> __device__ inline T warp_min(T value) {
    for (int gap = WARP / 2; gap > 0; gap /= 2)
        value = lesser(value, __shfl_xor_sync(ALL_LANES, value, gap));
    return value;
}

template <typename T> __device__ inline T warp_max(T value) { return -warp_min(-value); }

template <typename T> __device__ inline T warp_sum(T value) {
    for (int gap = WARP / 2; gap > 0; gap /= 2) value += __shfl_xor_sync(ALL_LANES, value, gap);
    return value;
}

// The lowest lane in which the condition holds. It must hold in one.
__device__ inline int first_lane(bool condition) {
    return __ffs(__ballot_sync(ALL_LANES, condition)) - 1;
}
