// Products of sparse rows with dense vectors. A warp takes one row and one vector.
#include "common.cuh"

// `vectors` is (count, stride), and `out` is (count, height). Entries are squared if `squared`.
template <typename T>
__global__ void sparse_dots(const T* values, const int* indices, const i64* indptr, i64 height,
                            const double* vectors, i64 count, i64 stride, int squared,
                            double* out) {
    const i64 place = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / WARP;
    if (place >= count * height) return;
    const i64 row = place % height;
    const double* vector = vectors + place / height * stride;

    double dot = 0;
    for (i64 k = indptr[row] + threadIdx.x % WARP; k < indptr[row + 1]; k += WARP) {
        const double value = values[k];
        dot += (squared ? value * value : value) * vector[indices[k]];
    }
    dot = warp_sum(dot);
    if (threadIdx.x % WARP == 0) out[place] = dot;
}
