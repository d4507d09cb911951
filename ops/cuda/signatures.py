"""The fields of each kernel's struct of arguments. A test holds them to the kernels' sources.

A field has 8 bytes: `p` is a pointer, `q` an integer and `d` a double.
"""

from ..geometry import MAX_DIM

# The structs that others hold, under their names in `kernels/`.
_TABLE = "pqqq"
_SPACE = "q" + "qqqqqqq" * (1 + MAX_DIM)
_POOL = _TABLE + "qq"
_MATRIX = "pqqqq"
_NORM = "ppppdd"
_PART_SUMS = "pq"
_PARTIAL_GRADS = "pqqqq"

_ADD_PARTS = _TABLE + _PARTIAL_GRADS + "qp"

SIGNATURES: dict[str, dict[str, str]] = {
    "convolution": {"convolve": _TABLE + "ppppqqqq"},
    "depthwise": {
        "convolve": _TABLE + "ppppqq",
        "sum_part": _TABLE + _PARTIAL_GRADS + "ppq",
        "add_parts": _ADD_PARTS,
    },
    "weight_grad": {"sum_part": _TABLE + _PARTIAL_GRADS + "pp", "add_parts": _ADD_PARTS},
    "kernel_map": {
        "pack_keys": "ppqp" + _SPACE,
        "reach": "pqqqp" + _SPACE,
        "find_neighbours": "ppqpqqp" + _SPACE,
        "reverse_neighbours": _TABLE + "qp",
        "mask_rows": "pqqp",
        "list_filled_slots": _TABLE + "p",
        "mask_tiles": _TABLE + "p",
    },
    "local_response": dict.fromkeys(("respond", "find_shares", "input_grad"), "pqqqqdddppp"),
    "normalization": {
        "sum_moments": _MATRIX + _PART_SUMS,
        "add_parts": _MATRIX + _PART_SUMS + "qpp",
        "normalize": _MATRIX + _NORM + "p",
        "sum_affine_grads": _MATRIX + _NORM + "p" + _PART_SUMS,
        "input_grad": _MATRIX + _NORM + "pppdp",
    },
    "pooling": {
        "sum_pool": _POOL + "pp",
        "max_pool": _POOL + "pqpp",
        "merge_maxima": _POOL + "pppp",
        "max_pool_grad": _POOL + "ppppp",
    },
}
