"""The tiles of the matrix products. `python -m benchmarks.gpu_search` prints better rows."""

from typing import NamedTuple


class Tiles(NamedTuple):
    """Of `heights` and `grad_sides`, the first that gives enough blocks is taken, or the last."""

    columns: int  # output channels of a convolution's tile
    depth: int  # 16-byte chunks of inputs in a step
    heights: tuple[int, ...]  # rows of the tile
    blocks: int  # wanted for each multiprocessor; a convolution with fewer tiles is split
    grad_sides: tuple[int, ...]  # of a weight gradient's square tile
    grad_blocks: int  # wanted for each multiprocessor


# By the arithmetic, and by the width that a layer is nearest to. `half` and `tf32` use tensor
# cores. These rows are reasoned from block counts, and have not been measured on a GPU.
TABLE = {
    ("half", 16): Tiles(16, 2, (128, 64), 2, (16,), 8),
    ("half", 32): Tiles(32, 4, (128, 64), 2, (32,), 8),
    ("half", 64): Tiles(64, 4, (128, 64), 2, (64,), 8),
    ("half", 128): Tiles(128, 4, (128, 64), 2, (128, 64), 8),
    ("tf32", 16): Tiles(16, 4, (128, 64), 2, (16,), 8),
    ("tf32", 32): Tiles(32, 4, (128, 64), 2, (32,), 8),
    ("tf32", 64): Tiles(64, 4, (128, 64), 2, (64,), 8),
    ("tf32", 128): Tiles(128, 4, (128, 64), 2, (128, 64), 8),
    ("float", 16): Tiles(16, 4, (128,), 2, (16,), 8),
    ("float", 32): Tiles(32, 4, (128,), 2, (32,), 8),
    ("float", 64): Tiles(64, 4, (128, 32), 2, (64,), 8),
    ("float", 128): Tiles(64, 4, (128, 32), 2, (64,), 8),
    ("double", 16): Tiles(16, 4, (64,), 2, (32,), 8),
    ("double", 32): Tiles(32, 4, (64,), 2, (32,), 8),
    ("double", 64): Tiles(32, 4, (64,), 2, (32,), 8),
    ("double", 128): Tiles(32, 4, (64,), 2, (32,), 8),
}
