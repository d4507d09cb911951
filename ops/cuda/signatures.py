"""The fields of each kernel's struct of arguments. A test holds them to the kernels' sources.

A field has 8 bytes. `q` is an integer and `d` a double. `c` points to the counters of
`kernels/ordered_sum.cuh`, and is given as their number. The other letters point to tensors, which
a kernel may write if the letter is a capital:

    e: the variant's dtype    w: the type of its sums    f: float64
    i: int32                  l: int64                   v: any
"""

from ..common.geometry import MAX_DIM

MOST_WEIGHTS = 40

# The structs that others hold, under their names in `kernels/`.
_TABLE = "iqqq"
_SPACE = "q" + "qqqqqqq" * (1 + MAX_DIM)
_POOL = _TABLE + "qq"
_MATRIX = "eqqqq"
_NORM = "wwwwdd"
_PART_SUMS = "Fcq"
_RUNNING = "WWLd"
_FINISH = "ed"
_SPLIT_TILES = "Wcq"
_PACKING = "vEqqqqqqqq"

SIGNATURES: dict[str, dict[str, str]] = {
    "convolution": {
        "pack_weight": _PACKING,
        "pack_weights": _PACKING * MOST_WEIGHTS + "q" * MOST_WEIGHTS,
        "convolve": _TABLE + "eew" + _FINISH + "E" + _SPLIT_TILES + "qqqq",
    },
    "depthwise": {
        "convolve": _TABLE + "eww" + _FINISH + "Eqq",
        **dict.fromkeys(("sum_part", "add_parts"), _TABLE + "eeWWqqq"),
    },
    "weight_grad": {"weight_grad": _TABLE + "eeW" + _SPLIT_TILES + "qqqqq"},
    "kernel_map": {
        "pack_keys": "llqL" + _SPACE,
        "unpack_keys": "lqL" + _SPACE,
        "reach": "lqqqL" + _SPACE,
        "find_neighbours": "llqlqqII" + _SPACE,
        "reverse_neighbours": _TABLE + "qI",
        "mask_rows": "iqqI",
        "fill_slots": _TABLE + "il",
        "list_pairs": _TABLE + "qq",
    },
    "local_response": dict.fromkeys(("respond", "find_shares", "input_grad"), "eqqqqdddeWE"),
    "normalization": {
        "moments": _MATRIX + _PART_SUMS + _RUNNING + "WW",
        "normalize": _MATRIX + _NORM + _FINISH + "E",
        "affine_grads": _MATRIX + _NORM + "e" + _PART_SUMS + "WW",
        "input_grad": _MATRIX + _NORM + "ewwdE",
    },
    "pooling": {
        "sum_pool": _POOL + "eV",
        "max_pool": _POOL + "eqEI",
        "merge_maxima": _POOL + "eiEI",
        "max_pool_grad": _POOL + "eieeE",
    },
}
