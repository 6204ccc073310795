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

// Four values that are loaded and stored at once.
template <typename T> struct __align__(16) Four {
    T at[4];
};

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

#if __CUDA_ARCH__ >= 800  // One instruction reduces 32 bits.
template <> __device__ inline int warp_min(int value) { return __reduce_min_sync(ALL_LANES, value); }

template <> __device__ inline i64 warp_min(i64 value) {
    const int high = warp_min(int(value >> 32));
    const unsigned low = int(value >> 32) == high ? unsigned(value) : ~0u;
    return high * (1LL << 32) + __reduce_min_sync(ALL_LANES, low);
}
#endif

template <typename T> __device__ inline T warp_sum(T value) {
    for (int gap = WARP / 2; gap > 0; gap /= 2) value += __shfl_xor_sync(ALL_LANES, value, gap);
    return value;
}
