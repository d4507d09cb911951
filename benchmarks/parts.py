"""Each part of the benchmark: which cases it times, and what it says about them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from . import cases, memory, profiles
from .report import Report
from .timing import agree, medians
from .workers import Remote, Worker

_MM_SIDE = 1024


class Parts:
    """Sparselight and any earlier commit each run in a worker, and the rivals in this process."""

    def __init__(self, rounds: int, threads: int, earlier: Path | None) -> None:
        self.rounds, self.threads = rounds, threads
        self.packages: dict[str, Path | None] = {"sparselight": None}
        if earlier is not None:
            self.packages["earlier"] = earlier
        self.workers = {name: Worker(package, threads) for name, package in self.packages.items()}
        self.report = Report(has_earlier=earlier is not None)
        self.profile_rows: list[str] = []
        self._square = torch.randn(_MM_SIDE, _MM_SIDE)

    def close(self) -> None:
        for worker in self.workers.values():
            worker.shutdown()

    def kernel_map(self, scene: str, coords: Tensor) -> None:
        seconds, wrong = self._compare("kernel_map", coords)
        self.report.row(scene, "kernel map", seconds, wrong=wrong)

    def convolutions(self, scene: str, coords: Tensor, widths: Sequence[tuple[int, int]]) -> None:
        pairs = float(cases.kernel_map(coords)["sparselight"]()[0])
        for inputs, outputs in widths:
            seconds, wrong = self._compare("convolution", coords, inputs, outputs, mm=self._mm)
            rate = 6 * pairs * inputs * outputs / seconds["sparselight"]
            ceiling = 2 * _MM_SIDE**3 / seconds["mm"]
            remark = f"{rate / 1e9:.0f} GFLOP/s, {rate / ceiling:.0%} of `torch.mm`"
            self.report.row(scene, f"convolution, {inputs} to {outputs}", seconds, remark, wrong)

    def unet(self, scene: str, coords: Tensor) -> None:
        seconds, wrong = self._compare("unet_step", coords)
        peaks = {name: self._peak("unet_step", coords, name) for name in self.packages}
        peaks["plain"] = memory.growth("unet_step", "plain", coords, self.threads, None)
        self.report.row(scene, "U-Net step", seconds, _megabytes(peaks), wrong)

    def threads_gain(self, scene: str, coords: Tensor) -> None:
        work: dict[str, Any] = {"mm": self._mm, "mm on one": _on_one_thread(self._mm)}
        for name, step in self._versions("unet_step", coords, "sparselight").items():
            work |= {name: step, f"{name} on one": step.on_one_thread()}
        seconds = medians(work, self.rounds)
        gains = {name: seconds[f"{name} on one"] / seconds[name] for name in (*self.packages, "mm")}
        serial = profiles.serial_share(gains["sparselight"], gains["mm"])
        text = (
            f"{gains['sparselight']:.2f} times as fast, {gains['sparselight'] / gains['mm']:.0%} "
            f"of `torch.mm`'s {gains['mm']:.2f}: {serial:.0%} serial"
        )
        if "earlier" in gains:
            text += f"; earlier {gains['earlier']:.2f}"
        self.report.note(scene, f"U-Net step, {self.threads} threads against 1", text)

    def scaling(self, scene: str, coords: Tensor) -> None:
        side = cases.side_of(coords)
        tiled = torch.cat([coords + coords.new_tensor([0, n * side, 0, 0]) for n in range(10)])
        worker, sizes = self.workers["sparselight"], {"small": coords, "large": tiled}
        work = {
            size: worker.prepare("unet_step", "sparselight", sites, "sparselight")
            for size, sites in sizes.items()
        }
        seconds = medians(work, self.rounds)
        small, large = (self._peak("unet_step", sites, "sparselight") for sites in sizes.values())
        time_ratio = seconds["large"] / seconds["small"]
        text = f"{time_ratio:.1f} times the time, {large / small:.1f} times the memory"
        self.report.note(scene, "U-Net step, ten times the sites", text)

    def inference(self, scene: str, coords: Tensor) -> None:
        """Here "plain" is the same network as it is, under `inference_mode`."""
        seconds, _ = self._compare("inference", coords)
        peaks = {
            name: memory.growth("inference", name, coords, self.threads, None)
            for name in ("sparselight", "plain")
        }
        title = "`optimize_for_inference`"
        self.report.row(scene, title, seconds, _megabytes(peaks), charted=False)

    def int8(self, scene: str, coords: Tensor) -> None:
        worker = self.workers["sparselight"]
        for network in ("unet", "minkunet34"):
            worker.forget()
            work = {
                precision: worker.prepare("precisions", precision, coords, network)
                for precision in ("float32", "int8")
            }
            if not agree(work["int8"](), work["float32"](), tolerance=0.1):
                raise SystemExit(f"{network}: int8 is far from float32")
            wide, narrow = medians(work, self.rounds).values()
            text = (
                f"{narrow * 1e3:.0f} ms against {wide * 1e3:.0f}: {wide / narrow:.2f} times as fast"
            )
            self.report.note(scene, f"optimised `{network}`, int8 against float32", text)

    def compiled(self, scene: str, coords: Tensor) -> None:
        worker = self.workers["sparselight"]
        work = {
            name: worker.prepare("packaged_unet_step", "sparselight", coords, name == "compiled")
            for name in ("eager", "compiled")
        }
        first = work["compiled"].seconds()
        if not agree(work["compiled"](), work["eager"]()):
            raise SystemExit("the compiled and the eager network disagree")
        seconds = medians(work, self.rounds)
        gain = seconds["eager"] / seconds["compiled"]
        text = f"{gain:.2f} times as fast, after a first step of {first:.0f} s"
        self.report.note(scene, "`network=unet` under `torch.compile`", text)

    def vgg(self) -> None:
        seconds, wrong = self._compare("vgg_step")
        remark = f"{seconds['dense'] / seconds['sparselight']:.1f} times as fast as dense"
        self.report.row("drawings", "2-D VGG step", seconds, remark, wrong)

    def drawing(self) -> None:
        work = cases.drawings() | self._versions("drawings")
        seconds = {name: s / cases.DRAWINGS for name, s in medians(work, self.rounds).items()}
        seconds["dense"] = min(seconds["dense"], seconds["channels last"])
        remark = f"{seconds['dense'] / seconds['sparselight']:.2f} times as fast as dense"
        self.report.row("drawings", "one through the optimised VGG", seconds, remark)

    def local_response(self) -> None:
        seconds, _ = self._compare("local_response")
        self.report.row("32 x 96 x 55 x 55", "local response norm", seconds, charted=False)

    def profile(self, title: str, case: str, *arguments: Any) -> None:
        """Adds to `profile_rows`, which make a table of their own."""
        worker = self.workers["sparselight"]
        seconds = worker.ask(profiles.native_seconds, case, arguments, 3 * self.rounds)
        shares = profiles.shares(seconds)
        if not self.profile_rows:
            self.profile_rows += [f"| Share of a step | {' | '.join(shares)} | In ms |"]
            self.profile_rows += ["|---" * (len(shares) + 2) + "|"]
        each = ", ".join(f"{name} {own * 1e3:.1f}" for name, own in seconds.items() if own > 5e-5)
        cells = [title, *(f"{share:.0%}" for share in shares.values()), each]
        self.profile_rows.append(f"| {' | '.join(cells)} |")

    def _compare(
        self, case: str, *arguments: Any, **more: Any
    ) -> tuple[dict[str, float], str | None]:
        """The seconds of each contender, and the name of a rival whose results are wrong."""
        torch.manual_seed(0)
        work = getattr(cases, case)(*arguments)
        work |= self._versions(case, *arguments)
        expected = work["plain"]()
        checked = [name for name in (*self.packages, "spconv") if name in work]
        wrong = [name for name in checked if not agree(work[name](), expected, tolerance=5e-3)]
        if wrong and wrong != ["spconv"]:
            raise SystemExit(f"{case}: {wrong[0]} and plain PyTorch disagree")
        return medians(work | more, self.rounds), "spconv" if wrong else None

    def _versions(self, case: str, *arguments: Any) -> dict[str, Remote]:
        versions = {}
        for name, worker in self.workers.items():
            worker.forget()
            versions[name] = worker.prepare(case, "sparselight", *arguments)
        return versions

    def _peak(self, case: str, coords: Tensor, version: str) -> float:
        return memory.growth(case, "sparselight", coords, self.threads, self.packages[version])

    def _mm(self) -> Tensor:
        return self._square @ self._square


def _on_one_thread(work: Callable[[], object]) -> Callable[[], None]:
    def run() -> None:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        work()
        torch.set_num_threads(threads)

    return run


def _megabytes(peaks: dict[str, float]) -> str:
    others = (f"{name} {peak:.0f}" for name, peak in peaks.items() if name != "sparselight")
    return f"{peaks['sparselight']:.0f} MB; {', '.join(others)}"
