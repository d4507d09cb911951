"""Times sparselight beside plain PyTorch, spconv where it is installed, and dense torch."""

import argparse
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from sparselight.ops.cpu.library import active_isa

from . import cases, memory, scenes
from .timing import agree, medians

PARTS = ("map", "conv", "unet", "vgg", "scaling", "lrn", "inference", "widths")
_NAMES = ("sparselight", "plain", "spconv", "dense")


class Report:
    """Prints a Markdown row for each case as it finishes, and keeps the ratios for the chart."""

    def __init__(self, rounds: int) -> None:
        self.rounds = rounds
        self.ratios: dict[str, dict[str, float]] = {}
        print("| Work | " + " | ".join(f"{name}, ms" for name in _NAMES) + " | Ratio | |")
        print("|---" * 7 + "|")

    def compare(
        self,
        scene: str,
        title: str,
        work: cases.Work,
        remark: Callable[[dict[str, float]], str] | None = None,
        charted: bool = True,
    ) -> None:
        expected = work["plain"]()
        if not agree(work["sparselight"](), expected, tolerance=5e-3):
            raise SystemExit(f"{title}: sparselight and plain PyTorch disagree")
        is_wrong = "spconv" in work and not agree(work["spconv"](), expected, tolerance=5e-3)
        seconds = medians(work, self.rounds)
        ratio = min(seconds["plain"], seconds.get("spconv", float("inf"))) / seconds["sparselight"]
        if charted:
            self.ratios.setdefault(scene, {})[title] = ratio
        cells = [f"{seconds[name] * 1e3:.1f}" if name in seconds else "" for name in _NAMES]
        cells[2] += " (wrong)" * is_wrong
        cells += [f"{ratio:.1f}", remark(seconds) if remark else ""]
        print(f"| {scene}: {title} | {' | '.join(cells)} |", flush=True)

    def note(self, scene: str, title: str, text: str) -> None:
        print(f"| {scene}: {title} | | | | | | {text} |", flush=True)

    def draw(self, path: Path) -> None:
        titles = list(dict.fromkeys(title for ratios in self.ratios.values() for title in ratios))
        figure = Figure(figsize=(8, 1.2 + 0.45 * len(titles)), layout="constrained")
        axes = figure.subplots()
        for scene, ratios in self.ratios.items():
            sharing = [[s for s in self.ratios if title in self.ratios[s]] for title in ratios]
            places = [
                titles.index(t) + 0.38 * (s.index(scene) - (len(s) - 1) / 2)
                for t, s in zip(ratios, sharing, strict=True)
            ]
            axes.bar_label(axes.barh(places, list(ratios.values()), 0.36, label=scene), fmt=" %.1f")
        axes.set_yticks(range(len(titles)), titles)
        axes.invert_yaxis()
        axes.margins(x=0.08)
        axes.axvline(1, color="grey", linewidth=1)
        axes.set_xlabel("Times as fast as the faster of plain PyTorch and spconv")
        axes.legend()
        figure.savefig(path, dpi=100)


def measure_scene(
    report: Report, scene: str, coords: Tensor, parts: Sequence[str], threads: int
) -> None:
    def peaks(case: str, names: Sequence[str], sites: Tensor = coords) -> list[float]:
        return [
            memory.growth(case, name, sites, threads) if sys.platform == "linux" else float("nan")
            for name in names
        ]

    def memory_share(case: str, _: object) -> str:
        ours, plain = peaks(case, ("sparselight", "plain"))
        return f"{ours:.0f} MB against {plain:.0f} MB: {ours / plain:.0%}"

    pairs = float(cases.kernel_map(coords)["sparselight"]()[0])
    square = torch.randn(1024, 1024)

    def rate(products: int, seconds: dict[str, float]) -> str:
        ours, ceiling = 6 * pairs * products / seconds["sparselight"], 2 * 1024**3 / seconds["mm"]
        return f"{ours / 1e9:.0f} GFLOP/s, {ours / ceiling:.0%} of `torch.mm`"

    if "map" in parts:
        report.compare(scene, "kernel map", cases.kernel_map(coords))
    widths = [(n, n) for n in (16, 32, 64, 128)] * ("conv" in parts) + [
        (3, 16),
        (8, 8),
        (24, 24),
        (48, 48),
    ] * ("widths" in parts)
    for inputs, outputs in widths:
        work = cases.convolution(coords, inputs, outputs) | {"mm": lambda: [square @ square]}
        report.compare(
            scene, f"convolution, {inputs} to {outputs}", work, partial(rate, inputs * outputs)
        )
    if "unet" in parts:
        report.compare(
            scene, "U-Net step", cases.unet_step(coords), partial(memory_share, "unet_step")
        )
    if "scaling" in parts:
        tiled = torch.cat(
            [coords + coords.new_tensor([0, n * cases.side_of(coords), 0, 0]) for n in range(10)]
        )
        step, larger = (
            cases.unet_step(sites, "sparselight")["sparselight"] for sites in (coords, tiled)
        )

        def on_one_thread() -> None:
            torch.set_num_threads(1)
            step()
            torch.set_num_threads(threads)

        seconds = medians({"all": step, "one": on_one_thread}, report.rounds)
        report.note(
            scene,
            f"U-Net step, {threads} threads against 1",
            f"{seconds['one'] / seconds['all']:.2f} times as fast",
        )
        seconds = medians({"all": step, "larger": larger}, report.rounds)
        (small,), (large,) = (
            peaks("unet_step", ["sparselight"], sites) for sites in (coords, tiled)
        )
        report.note(
            scene,
            "U-Net step, ten times the sites",
            f"{seconds['larger'] / seconds['all']:.1f} times the time, "
            f"{large / small:.1f} times the memory",
        )
    if "inference" in parts:
        report.compare(
            scene,
            "`optimize_for_inference`",
            cases.inference(coords),
            partial(memory_share, "inference"),
            charted=False,
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "scenes",
        nargs="*",
        type=Path,
        help=".npy files of [N, 3] voxel coordinates; by default a generated scene",
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS[:-1])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="where to save a picture of the ratios")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    print(
        f"torch {torch.__version__}, {active_isa()}, {options.threads} threads, "
        f"medians of {options.rounds}\n"
    )
    report = Report(options.rounds)
    loaded = {path.stem: scenes.load(path) for path in options.scenes} or {
        "generated": scenes.generate()
    }
    for scene, coords in loaded.items():
        coords[:, 1:] -= coords[:, 1:].amin(0)
        measure_scene(report, scene, coords, options.only, options.threads)
    if "vgg" in options.only:
        report.compare(
            "drawings",
            "2-D VGG step",
            cases.vgg_step(),
            lambda s: f"{s['dense'] / s['sparselight']:.1f} times as fast as dense",
        )
    if "lrn" in options.only:
        report.compare(
            "32 x 96 x 55 x 55", "local response norm", cases.local_response(), charted=False
        )
    if options.chart:
        report.draw(options.chart)


if __name__ == "__main__":
    main()
