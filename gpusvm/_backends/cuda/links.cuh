// Each Link of types.py, on one argument. Include common.cuh first.

enum Link { IDENTITY = 0, POWER = 1, EXP2 = 2, TANH = 3 };

template <typename T> __device__ inline T apply_link(T x, int link, i64 degree) {
    // NaN is infinity minus infinity, from a row so far out that its kernel values are zero.
    if (link == EXP2) return x == x ? exp2(lesser(x, T(0))) : T(0);
    if (link == TANH) return tanh(x);
    if (link == IDENTITY) return x;
    T power = 1;
    for (; degree > 0; degree /= 2, x *= x)
        if (degree % 2) power *= x;
    return power;
}
