"""Times other tiles on the default U-Net's matrix products, and prints a better table of them.

The result replaces `TABLE` in ops/cuda/tile_table.py. A row's fields are varied one at a time,
and a change is kept if it saves at least 3% of the kernels' time.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch

from sparselight.ops import cuda
from sparselight.ops.cuda import compiler, driver, library, tiling
from sparselight.ops.cuda.tile_table import TABLE, Tiles
from sparselight.ops.cuda.variants import THREADS, Variant

from . import gpu_probes as probes
from . import scenes
from .cuda_products import Product, unet_products
from .gpu_steps import float32_as

Key = tuple[str, int]

DTYPES = {"half": torch.float16, "tf32": torch.float32, "float": torch.float32}
CHOICES: dict[str, Sequence[Any]] = {
    "columns": (16, 32, 64, 128),
    "heights": ((128,), (64,), (32,), (128, 64), (128, 32), (64, 32), (128, 64, 32)),
    "depth": (2, 4, 8),
    "blocks": (1, 2, 3, 4, 8),
    "grad_sides": ((16,), (32,), (64,), (128,), (32, 16), (64, 32), (128, 64)),
    "grad_blocks": (2, 4, 8, 16),
}

_LEAST_GAIN = 0.03
_REPEATS = 10
_STAGE_CHUNKS = 1024  # three stages of them fill a block's 48 KB


def candidates(key: Key, row: Tiles, field: str) -> Iterator[Tiles]:
    """The rows that differ in one field, and that the kernels can be built for."""
    arithmetic, width = key
    widest = width if arithmetic != "float" else min(width, 64)  # wider ones run out of registers
    for value in CHOICES[field]:
        other = row._replace(**{field: value})
        sides_suit = all(
            width // 4 <= side <= widest for side in (other.columns, *other.grad_sides)
        )
        lowest, tallest = other.heights[-1], other.heights[0]
        # Each thread needs a chunk to copy, and each warp a fragment of 16 rows by 16 channels.
        is_busy = lowest * other.depth >= THREADS and lowest * other.columns >= 4 * 16 * 16
        fits = (tallest + other.columns) * other.depth <= _STAGE_CHUNKS
        if other != row and sides_suit and is_busy and fits:
            yield other


def variants_of(key: Key, row: Tiles) -> set[Variant]:
    arithmetic, dtype = key[0], DTYPES[key[0]]
    return {
        *(tiling.convolution_variant(dtype, arithmetic, row, height) for height in row.heights),
        *(tiling.weight_grad_variant(dtype, arithmetic, side) for side in row.grad_sides),
    }


def improve(
    key: Key,
    measure: Callable[[Tiles, bool], float],
    prepare: Callable[[list[Tiles]], None],
    tries: int | None = None,
) -> Tiles:
    """`measure(row, is_weight_grad)` gives seconds. `tries` limits the candidates of a field."""
    best = TABLE[key]
    for field in CHOICES:
        is_weight_grad, others = field.startswith("grad_"), list(candidates(key, best, field))
        others = others[-tries:] if tries else others
        prepare([best, *others])
        before = measure(best, is_weight_grad)
        seconds = {other: measure(other, is_weight_grad) for other in others}
        fastest = min(seconds, key=seconds.__getitem__, default=None)
        if fastest is not None and seconds[fastest] < before * (1 - _LEAST_GAIN):
            change = f"{field}={getattr(fastest, field)}"
            print(
                f"# {key} {change}: {before * 1e6:.0f} to {seconds[fastest] * 1e6:.0f} us",
                flush=True,
            )
            best = fastest
    return best


class Workload:
    """The products that one row of the table serves, with operands on the device."""

    def __init__(self, key: Key, products: Sequence[Product], device: torch.device) -> None:
        self._key, self._device = key, device
        self._repeats = _REPEATS if device.type == "cuda" else 1
        self._products = [product for product in products if self._is_served(product)]

    def compile(self, rows: list[Tiles]) -> None:
        variants = {variant for row in rows for variant in variants_of(self._key, row)}
        build = partial(compiler.image_of, architecture=driver.architecture(self._device))
        with ThreadPoolExecutor() as pool:
            list(pool.map(build, variants))

    def seconds(self, row: Tiles, is_weight_grad: bool) -> float:
        """The kernels' own time with this row in the table; infinite if a variant is wrong."""
        before, TABLE[self._key] = TABLE[self._key], row
        try:
            calls = [self._call(p) for p in self._products if p.is_weight_grad == is_weight_grad]

            def run() -> None:
                for call in calls:
                    call()

            return self._kernel_seconds(run) if calls else 0.0
        except library.UnusableKernels as error:
            print(f"# {self._key} {row} FAILED: {error}", flush=True)
            return float("inf")
        finally:
            TABLE[self._key] = before

    def _is_served(self, product: Product) -> bool:
        layer = product.layer(DTYPES[self._key[0]], self._key[0])
        return (layer.grad_key if product.is_weight_grad else layer.key) == self._key

    def _call(self, product: Product) -> Callable[[], object]:
        dtype, device = DTYPES[self._key[0]], self._device
        layer, transposed = product.layer(dtype, self._key[0]), product.transposed
        features = torch.randn(product.source_rows, layer.inputs, dtype=dtype, device=device)
        weight = torch.randn(product.weight_shape, device=device)
        if product.is_weight_grad:
            grad = torch.randn(product.rows, layer.outputs, dtype=dtype, device=device)
            return partial(cuda.weight_grad, features, grad, weight, product.table, 1, transposed)
        (packed,) = cuda.pack_weights([(weight, 1, transposed)], dtype)
        arguments = (features, weight, None, product.table, product.rows, 1, transposed, False)
        return partial(cuda.convolve_and_finish, *arguments, packed=packed)

    def _kernel_seconds(self, run: Callable[[], None]) -> float:
        """A clock on the host would time Python, which is slower than these kernels."""
        kernels = probes.kernels_of(run, self._device, self._repeats)
        return probes.busy_milliseconds(kernels) / 1e3 / self._repeats


def format_rows(table: dict[Key, Tiles]) -> str:
    lines = [f'    ("{name}", {width}): Tiles{tuple(row)},' for (name, width), row in table.items()]
    return "\n".join(["TABLE = {", *lines, "}"])


def _device() -> torch.device:
    if os.environ.get("SPARSELIGHT_TEST_CUDA") == "emulator":
        sys.path.append(str(Path(__file__).parents[1] / "tests" / "cuda"))
        importlib.import_module("emulator").install()
        print("# In the emulator, whose times say nothing about a GPU.")
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no GPU")
    print(f"# {torch.cuda.get_device_name()}")
    return torch.device("cuda", torch.cuda.current_device())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", nargs="?", type=Path, help="an .npy file of [N, 3] coordinates")
    parser.add_argument("--tiny", action="store_true", help="only check that the search runs")
    options = parser.parse_args()
    device = _device()
    os.environ[library.STRICT_VARIABLE] = "1"  # or the reference backend would be timed
    coords = scenes.load(options.scene) if options.scene else scenes.generate()
    products = unet_products(coords[:40] if options.tiny else coords)
    tables = {id(product.table): product.table.to(device) for product in products}
    products = [product._replace(table=tables[id(product.table)]) for product in products]
    keys = [key for key in TABLE if key[0] in DTYPES]
    table = dict(TABLE)
    for key in [("half", 32)] if options.tiny else keys:
        with float32_as(key[0]):
            if tiling.arithmetic_of(DTYPES[key[0]], driver.architecture(device)) == key[0]:
                workload, tries = Workload(key, products, device), 1 if options.tiny else None
                table[key] = improve(key, workload.seconds, workload.compile, tries)
    print(format_rows(table))


if __name__ == "__main__":
    main()
