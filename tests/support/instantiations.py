"""Every CUDA kernel, in each form that is launched."""

from gpusvm._backends.types import Term

FLOATS = ["float", "double"]


INSTANTIATIONS = {
    "tiles.cu": [
        *(
            f"computed_tiles<{T}, {sparse}, {term:d}>"
            for T in FLOATS
            for sparse in ("false", "true")
            for term in Term
        ),
        *(f"stored_tiles<{T}>" for T in ("float, float", "float, double", "double, double")),
        *(f"multiplied_tiles<{T}>" for T in FLOATS),
        "add_partials",
    ],
    "row_products.cu": [f"sparse_dots<{T}>" for T in FLOATS],
    "selection.cu": ["select_sets", "screen_rows"],
    "subproblem.cu": [f"solve_subproblems<{T}>" for T in FLOATS],
    "conversion.cu": [f"convert_rows<{a}, {b}>" for a in FLOATS for b in FLOATS],
}
