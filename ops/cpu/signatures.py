"""The arguments of every native entry point. A test holds them to the C++ declarations.

Each entry point also takes a last `int` of threads, and returns a status.

| Kind | In Python | In C++ |
|---|---|---|
| `int`, `double` | A number | `int64_t`, `double` |
| `real*` | A tensor of the float type that is `element_bytes` wide | `void*` |
| `float*`, `int64*` and the like; `any*` | A tensor of that type | A pointer |
| `table` | `bytes` from `int64_array`, or None for `steps` | A pointer |
| `plan` | A plan's tensor | Its address, then its size in bytes |
| `pending` | A `Pending` | `Pending*` |

A tensor whose kind ends with `?` may be None. One that ends with `!` is a result, which the caller
has just allocated; the others are inputs, and are checked.
"""

import ctypes


class Pending(ctypes.Structure):
    """A result that waits for its memory. Mirrored in runtime.h."""

    _fields_ = (("bytes", ctypes.c_int64), ("write", ctypes.c_void_p))


_ANY_NORM = "real*? norm_weight, real*? norm_bias, double eps, double slope"
_NORM = (
    "int element_bytes, real* features, int rows, int channels, real* mean, real* variance, "
    + _ANY_NORM
)

SIGNATURES = {
    "write_pending": "pending result, any*! memory",
    "discard_pending": "pending result",
    "bounds": "int64* coords, int rows, int columns, int64*! bounds",
    "sort_sites": (
        "int64* coords, int rows, int columns, table packing, int64*! keys, int64*! order"
    ),
    "inspect_order": "int64* keys, int64* order, int rows, int64*! answers",
    "reach": "int64* coords, int rows, int columns, table axes, int transposed, pending result",
    "voxel_means": (
        "int element_bytes, double* points, int points_by_column, int rows, int dim, "
        "double* sizes, int64*? batch, real* features, int features_by_column, int channels, "
        "int64*! inverse, pending result"
    ),
    "window_plan": (
        "int64* source_coords, int64*? source_order, int source_rows, table source_packing, "
        "int64* target_coords, int64*? target_order, int target_rows, table target_packing, "
        "int columns, table shifts, int volume, int is_symmetric, pending result"
    ),
    "index_plan": "int64* index, int target_rows, int source_rows, pending result",
    "reverse_plan": (
        "plan plan, int source_rows, int target_rows, int64*? source_order, pending result"
    ),
    "pack_weight": (
        "int element_bytes, real* weight, int inputs, int outputs, int volume, int groups, "
        "int transposed, pending result"
    ),
    "convolve": (
        "int element_bytes, plan plan, real* features, int source_rows, int inputs, real* weight, "
        "table steps, int packed_size, int volume, real*? bias, real*? residual, double slope, "
        "real*! output, int target_rows, int outputs, int groups, int transposed, int mirrored"
    ),
    "convolve_int8": (
        "plan plan, float* features, int source_rows, int inputs, int32* words, int word_count, "
        "float* scales, float*? bias, float*? residual, double slope, float*! output, "
        "int target_rows, int outputs, int mirrored"
    ),
    "weight_grad": (
        "int element_bytes, plan plan, real* features, int source_rows, int inputs, real* grad, "
        "int target_rows, int outputs, real*! result, table steps, int volume, int groups, "
        f"int transposed, int mirrored, real*? mean, real*? variance, {_ANY_NORM}"
    ),
    "convolve_bfloat16": (
        "plan plan, bfloat16* features, int source_rows, int inputs, float* weight, table steps, "
        "int volume, float*? bias, bfloat16*! output, int target_rows, int outputs, "
        "int transposed, int mirrored"
    ),
    "weight_grad_bfloat16": (
        "plan plan, bfloat16* features, int source_rows, int inputs, bfloat16* grad, "
        "int target_rows, int outputs, float*! result, table steps, int volume, int transposed"
    ),
    "run_chain": (
        "int element_bytes, int64* coords, int64*? order, int rows, int columns, real* features, "
        "int channels, table links, int link_count, table tables, real* parameters, int samples, "
        "real*! result"
    ),
    "sum_pool": (
        "int element_bytes, plan plan, real* features, int source_rows, int channels, "
        "real*! output, int target_rows"
    ),
    "max_pool": (
        "int element_bytes, plan plan, real* features, int source_rows, int channels, "
        "int floor_at_zero, real*! output, int32*! winners, int target_rows"
    ),
    "max_pool_grad": (
        "int element_bytes, plan plan, real* pooled_grad, int pooled_rows, int channels, "
        "int32*? winners, real*? features, real*? pooled, real*! result, int rows"
    ),
    "moments": (
        "int element_bytes, real* features, int rows, int channels, real*! mean, real*! variance"
    ),
    "normalize": f"{_NORM}, real*? residual, real*! output",
    "normalize_affine_grads": f"{_NORM}, real* grad, real*! weight_grad, real*! bias_grad",
    "normalize_input_grad": (
        f"{_NORM}, real* grad, real* weight_grad, real* bias_grad, double row_share, real*! result"
    ),
    "normalize_grads": (
        f"{_NORM}, real* grad, real*! weight_grad, real*! bias_grad, double row_share, "
        "real*! result"
    ),
    "local_response": (
        "int element_bytes, real* input, real*? grad, int outer, int channels, int inner, "
        "int size, double alpha, double beta, double k, real*! result"
    ),
}

_NOT_POINTERS: dict[str, list[type]] = {
    "int": [ctypes.c_int64],
    "double": [ctypes.c_double],
    "table": [ctypes.c_char_p],
    "plan": [ctypes.c_void_p, ctypes.c_int64],
    "pending": [ctypes.POINTER(Pending)],
}


def parameters(name: str) -> list[tuple[str, str]]:
    """The kind and name of each."""
    return [(kind, label) for kind, label in map(str.split, SIGNATURES[name].split(","))]


def c_types(name: str) -> list[type]:
    kinds = [*(kind for kind, _ in parameters(name)), "int"]
    return [c_type for kind in kinds for c_type in _NOT_POINTERS.get(kind, [ctypes.c_void_p])]
