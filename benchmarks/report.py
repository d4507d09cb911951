"""The benchmark's table and chart."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure


class Report:
    """Prints a Markdown row for each case as it finishes, and keeps the ratios for the chart."""

    def __init__(self, has_earlier: bool) -> None:
        self.ratios: dict[str, dict[str, float]] = {}
        self._names = ["sparselight", *["earlier"] * has_earlier, "plain", "spconv", "dense"]
        self._columns = [f"{name}, ms" for name in self._names]
        self._columns += ["Against rivals", *["Against earlier"] * has_earlier]
        print(f"| Work | {' | '.join(self._columns)} | |")
        print("|---" * (len(self._columns) + 2) + "|")

    def row(
        self,
        scene: str,
        title: str,
        seconds: Mapping[str, float],
        remark: str = "",
        wrong: str | None = None,
        charted: bool = True,
    ) -> None:
        """`wrong` names a contender whose results disagree."""
        ours = seconds["sparselight"]
        rivals = [seconds[name] for name in ("plain", "spconv") if name in seconds]
        if rivals and charted:
            self.ratios.setdefault(scene, {})[title] = min(rivals) / ours
        cells = [
            _milliseconds(seconds[name]) + " (wrong)" * (name == wrong) if name in seconds else ""
            for name in self._names
        ]
        cells.append(f"{min(rivals) / ours:.1f}" if rivals else "")
        if "earlier" in self._names:
            cells.append(f"{seconds['earlier'] / ours:.2f}" if "earlier" in seconds else "")
        print(f"| {scene}: {title} | {' | '.join([*cells, remark])} |", flush=True)

    def note(self, scene: str, title: str, text: str) -> None:
        print(f"| {scene}: {title} |{' |' * len(self._columns)} {text} |", flush=True)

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


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{1 if seconds > 2e-3 else 2}f}"
