"""Times sparselight beside plain PyTorch, spconv if installed, and dense torch."""

import argparse
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from sparselight.ops.cpu.library import active_isa

from . import earlier_commit, scenes, startup
from .parts import Parts

PARTS = (
    "map",
    "conv",
    "unet",
    "threads",
    "scaling",
    "inference",
    "vgg",
    "drawing",
    "lrn",
    "profile",
    "startup",
)
SLOW_PARTS = ("widths", "int8", "compile", "train")


def measure(parts: Parts, loaded: dict[str, Tensor], chosen: list[str]) -> None:
    for_each_scene: dict[str, Callable[[str, Tensor], None]] = {
        "map": parts.kernel_map,
        "conv": partial(parts.convolutions, widths=[(n, n) for n in (16, 32, 64, 128)]),
        "widths": partial(parts.convolutions, widths=[(3, 16), (8, 8), (24, 24), (48, 48)]),
        "unet": parts.unet,
        "threads": parts.threads_gain,
        "scaling": parts.scaling,
        "inference": parts.inference,
        "int8": parts.int8,
        "compile": parts.compiled,
        "profile": lambda name, coords: parts.profile(
            f"U-Net, {name}", "unet_step", coords, "sparselight"
        ),
    }
    once: dict[str, Callable[[], None]] = {
        "vgg": parts.vgg,
        "drawing": parts.drawing,
        "lrn": parts.local_response,
        "profile": partial(parts.profile, "VGG", "vgg_step"),
    }
    for scene, coords in loaded.items():
        coords[:, 1:] -= coords[:, 1:].amin(0)
        for name in filter(chosen.__contains__, for_each_scene):
            for_each_scene[name](scene, coords)
    for name in filter(chosen.__contains__, once):
        once[name]()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "scenes",
        nargs="*",
        type=Path,
        help=".npy files of [N, 3] voxel coordinates; by default a generated scene",
    )
    parser.add_argument("--only", nargs="+", choices=PARTS + SLOW_PARTS, default=list(PARTS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="where to save a picture of the ratios")
    parser.add_argument("--against", metavar="COMMIT", help="an earlier commit to time as well")
    options = parser.parse_args()
    earlier = earlier_commit.installed(options.against) if options.against else None
    torch.set_num_threads(options.threads)
    print(
        f"torch {torch.__version__}, {active_isa()}, {options.threads} threads, "
        f"medians of {options.rounds}\n"
    )
    loaded = {path.stem: scenes.load(path) for path in options.scenes}
    with closing(Parts(options.rounds, options.threads, earlier)) as parts:
        measure(parts, loaded or {"generated": scenes.generate()}, options.only)
    if parts.profile_rows:
        print("", *parts.profile_rows, sep="\n")
    if "startup" in options.only:
        print("", startup.format_rows(startup.measure(options.rounds, earlier)), sep="\n")
    if "train" in options.only:
        print("", startup.default_training(earlier), sep="\n")
    if options.chart:
        parts.report.draw(options.chart)


if __name__ == "__main__":
    main()
