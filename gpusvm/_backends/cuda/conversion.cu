// Centring, casting and measuring rows in one pass. A warp takes a row.
#include "common.cuh"

// `indptr` is null for dense rows. `centre` and `out` may be null too.
template <typename In, typename Out>
__global__ void convert_rows(const In* values, const i64* indptr, i64 height, i64 width,
                             const double* centre, Out* out, double* norms) {
    const i64 row = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / WARP;
    if (row >= height) return;
    const i64 start = indptr ? indptr[row] : row * width;
    const i64 count = indptr ? indptr[row + 1] - start : width;

    double total = 0;
    for (i64 k = threadIdx.x % WARP; k < count; k += WARP) {
        const Out value = Out(values[start + k] - (centre ? centre[k] : 0.0));
        if (out) out[start + k] = value;
        total += double(value) * value;
    }
    total = warp_sum(total);
    if (threadIdx.x % WARP == 0) norms[row] = total;
}
