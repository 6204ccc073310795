// Each Term and Epilogue of types.py. Include common.cuh first.

enum Term { PRODUCT = 0, MANHATTAN = 1, CHI2 = 2 };
enum Epilogue { IDENTITY = 0, POWER = 1, EXP2 = 2, TANH = 3, RATIO = 4 };

template <int TERM, typename T> __device__ inline T term_of(T x, T z) {
    if constexpr (TERM == PRODUCT) return x * z;
    else if constexpr (TERM == MANHATTAN) return fabs(x - z);
    else return x + z > 0 ? (x - z) * ((x - z) / (x + z)) : T(0);
}

// NaN is infinity minus infinity, from a row so far out that its kernel values are zero.
template <typename T> __device__ inline T decay(T x) { return x == x ? exp2(lesser(x, T(0))) : T(0); }

// A copy for each of a thread's values would take seconds to compile.
template <typename T> __device__ __noinline__ T apply_epilogue(T x, T total, int epilogue, i64 degree) {
    if (epilogue == EXP2) return decay(x);
    if (epilogue == TANH) return tanh(x);
    if (epilogue == RATIO) return x == 0 ? T(1) : total / x;
    if (epilogue == IDENTITY) return x;
    T power = 1;
    for (; degree > 0; degree /= 2, x *= x)
        if (degree % 2) power *= x;
    return power;
}
