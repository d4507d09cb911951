"""How well the default U-Net's matrix products fill a GPU, worked out without one.

For each level it prints the fewest blocks with work in any launch, and the share of the tensor
cores' multiplications that are useful. Then it counts the instructions in each main loop.
"""

import argparse
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from sparselight.ops.cuda import compiler
from sparselight.ops.cuda import plan as plans
from sparselight.ops.cuda.tiling import LayerSizes, Tiling
from sparselight.ops.cuda.variants import WARP, Variant, divide_up
from sparselight.utils.table import format_table

from . import machine_code, scenes
from .cuda_products import Product, unet_products

H100_MULTIPROCESSORS = 132
DTYPES = {"half": torch.float16, "tf32": torch.float32}

_INSTRUCTION_KINDS = {
    "MMA": "HMMA",
    "Copies and loads": "LD.*|STS",
}


class Work(NamedTuple):
    busy_blocks: int  # those that multiply something
    useful: int  # multiply-adds
    issued: int


def work_of(product: Product, arithmetic: str, multiprocessors: int) -> tuple[Variant, Work]:
    layer = product.layer(DTYPES[arithmetic], arithmetic)
    tiling = product.tiling(layer, multiprocessors)
    count = _weight_grad_work if product.is_weight_grad else _convolution_work
    busy_blocks, issued = count(product.table, layer, tiling)
    useful = int(plans.pair_counts(product.table).sum()) * layer.outputs * layer.inputs
    return tiling.variant, Work(busy_blocks, useful, issued)


def _convolution_work(table: Tensor, layer: LayerSizes, tiling: Tiling) -> tuple[int, int]:
    variant = tiling.variant
    assert layer.volume <= WARP, "a larger kernel's steps are shared out 32 offsets at a time"
    filled = plans.slot_sources(table)[:-1].unflatten(1, (-1, variant.height)) >= 0
    slice_length = variant.depth * layer.chunk
    steps = filled.any(2).sum(0) * divide_up(layer.inputs, slice_length)
    columns = divide_up(layer.outputs, variant.tile)
    step_size = variant.height * variant.tile * slice_length
    return columns * int(steps.clamp(max=tiling.parts).sum()), columns * int(
        steps.sum()
    ) * step_size


def _weight_grad_work(table: Tensor, layer: LayerSizes, tiling: Tiling) -> tuple[int, int]:
    variant, counts = tiling.variant, plans.pair_counts(table).tolist()
    squares = tiling.tiles // layer.volume
    parts = sum(divide_up(count, tiling.part_length) for count in counts)
    steps = sum(divide_up(count, variant.height) for count in counts)
    return squares * parts, squares * steps * variant.height * variant.tile**2


def level_rows(
    products: Sequence[Product], arithmetic: str, multiprocessors: int
) -> list[list[str]]:
    rows = [["Level", "Sites", "Blocks", "Useful", "Weight gradient's blocks", "Useful"]]
    for level in sorted({product.level for product in products}):
        own = [product for product in products if product.level == level]
        rows.append([str(level), f"{own[0].rows:,}"])
        for is_weight_grad in (False, True):
            chosen = [product for product in own if product.is_weight_grad == is_weight_grad]
            works = [work_of(product, arithmetic, multiprocessors)[1] for product in chosen]
            share = sum(work.useful for work in works) / sum(work.issued for work in works)
            rows[-1] += [f"{min(work.busy_blocks for work in works):,}", f"{share:.0%}"]
    return rows


def loop_rows(variants: Sequence[Variant], architecture: int) -> list[list[str]]:
    rows = [["Kernel", "Tile", "Instructions", *_INSTRUCTION_KINDS]]
    for variant in variants:
        loop = machine_code.main_loop(compiler.image_of(variant, architecture))
        kinds = Counter(
            kind
            for instruction in loop
            for kind, pattern in _INSTRUCTION_KINDS.items()
            if re.fullmatch(pattern, instruction)
        )
        counts = [len(loop), *(kinds[kind] for kind in _INSTRUCTION_KINDS)]
        down = variant.height if variant.family == "convolution" else variant.tile
        rows.append([variant.family, f"{down} x {variant.tile}", *map(str, counts)])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", nargs="?", type=Path, help="an .npy file of [N, 3] coordinates")
    parser.add_argument("--multiprocessors", type=int, default=H100_MULTIPROCESSORS)
    parser.add_argument("--architecture", type=int, default=90, help="80 or later, such as 89")
    options = parser.parse_args()
    products = unet_products(scenes.load(options.scene) if options.scene else scenes.generate())
    for arithmetic in DTYPES:
        print(f"\n{DTYPES[arithmetic]} on tensor cores\n")
        print(
            format_table(level_rows(products, arithmetic, options.multiprocessors), 0), end="\n\n"
        )
        used = {work_of(product, arithmetic, options.multiprocessors)[0] for product in products}
        variants = sorted(used, key=lambda variant: (variant.family, variant.tile, variant.height))
        print(format_table(loop_rows(variants, options.architecture), 1))


if __name__ == "__main__":
    main()
