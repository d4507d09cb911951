"""Times whole commands: on small inputs beside `import torch`, and the default training run."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparselight import build_network, configs
from sparselight.models.storage import write_model

from .timing import medians

_DRAWINGS = 10
_SCAN_POINTS = 5000
_TRAIN = ("-m", "sparselight", "train", "experiment=pendigits_quick", "hydra.run.dir=run")


class Row(NamedTuple):
    """A command's median wall time, and that as a multiple of the time to import torch."""

    command: str
    seconds: float
    ratio: float
    earlier_ratio: float | None


def measure(rounds: int, earlier: Path | None = None) -> list[Row]:
    """Each command runs in a new process, by turns with the others.

    Args:
        rounds: how often each is timed, after one round that compiles the bytecode.
        earlier: a folder that holds another installed `sparselight` package, to time as well.
    """
    if earlier and not (earlier / "sparselight/__init__.py").is_file():
        raise SystemExit(f"{earlier} holds no installed sparselight package")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        commands = {"`predict --help`": ["predict", "--help"]}
        commands[f"`predict`, {_DRAWINGS} drawings"] = _prepare_drawings(folder)
        if importlib.util.find_spec("laspy"):
            commands[f"`predict`, a LAZ scan of {_SCAN_POINTS:,} points"] = _prepare_scan(folder)

        # An installed package has its bytecode, so a checkout gets it too, in a scratch folder.
        environment = dict(os.environ, PYTHONPYCACHEPREFIX=str(folder / "bytecode"))
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        run = partial(_run_python, folder)
        work = {"torch": partial(run, ["-c", "import torch"], environment)}
        for title, words in commands.items():
            work[title] = partial(run, ["-m", "sparselight", *words], environment)
            if earlier:
                # -S keeps an editable install's import hook from hiding the other package.
                paths = environment | {"PYTHONPATH": _search_path(earlier)}
                work[f"earlier {title}"] = partial(run, ["-S", "-m", "sparselight", *words], paths)
        seconds = medians(work, rounds)
    ratios = {title: own / seconds["torch"] for title, own in seconds.items()}
    return [
        Row(title, seconds[title], ratios[title], ratios.get(f"earlier {title}"))
        for title in commands
    ]


def default_training(earlier: Path | None) -> str:
    """A Markdown table of the wall time and accuracy of what `make train` runs, once each."""
    versions = {"sparselight": ([*_TRAIN], dict(os.environ))}
    if earlier:
        versions["earlier"] = (["-S", *_TRAIN], dict(os.environ, PYTHONPATH=_search_path(earlier)))
    lines = ["| `make train` | Seconds | Test accuracy |", "|---|---|---|"]
    for name, (words, environment) in versions.items():
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            _run_python(Path(folder), words, environment)
            seconds = time.perf_counter() - start
            metrics = json.loads(Path(folder, "run/metrics.json").read_text())
        lines.append(f"| {name} | {seconds:.1f} | {metrics['test/accuracy']:.2%} |")
    return "\n".join(lines)


def format_rows(rows: Sequence[Row]) -> str:
    """A Markdown table."""
    has_earlier = any(row.earlier_ratio is not None for row in rows)
    header = ["Command", "Seconds", "Times `import torch`", *["Earlier"] * has_earlier]
    lines = [header, ["---"] * len(header)]
    for row in rows:
        numbers = (row.seconds, row.ratio, row.earlier_ratio)
        lines.append([row.command, *(f"{number:.2f}" for number in numbers if number is not None)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _run_python(folder: Path, words: Sequence[str], environment: dict[str, str]) -> None:
    command = [sys.executable, *words]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"python {' '.join(words)} failed:\n{result.stderr}")


def _search_path(earlier: Path) -> str:
    """That folder, and then those of its dependencies, which `.pth` files may have added."""
    folders = [path for path in sys.path if path.endswith("-packages")]
    return os.pathsep.join([str(earlier.resolve()), *folders])


def _prepare_drawings(folder: Path) -> list[str]:
    """Write a classifier and a file of drawings, and give the words that predict it."""
    strokes = np.random.default_rng(0).integers(0, 256, (_DRAWINGS, 2, 2, 20))
    lines = [json.dumps({"word": "0", "drawing": drawing.tolist()}) for drawing in strokes]
    (folder / "drawings.ndjson").write_text("\n".join(lines) + "\n")
    encoder = {"type": "StrokeEncoder", "size": 31, "extent": 24}
    description = {
        "task": "classification",
        "classes": [str(digit) for digit in range(10)],
        "encoding": {"kind": "strokes", "settings": {"encoder": encoder, "transforms": []}},
    }
    _write_untrained(folder / "digits.safetensors", "vgg", description, in_channels=3, dim=2)
    return [
        "predict",
        "model=digits.safetensors",
        "input=drawings.ndjson",
        "output=labels.csv",
        "overwrite=true",
    ]


def _prepare_scan(folder: Path) -> list[str]:
    """Write a segmenter and a scan, and give the words that predict it."""
    import laspy

    scan = laspy.create(point_format=6, file_version="1.4")
    scan.x, scan.y, scan.z = np.random.default_rng(0).uniform(0, (20, 20, 2), (_SCAN_POINTS, 3)).T
    scan.write(folder / "scan.laz")
    encoder = {"type": "VoxelEncoder", "voxel_size": 0.5}
    description = {
        "task": "segmentation",
        "classes": ["ground", "vegetation", "building"],
        "encoding": {"kind": "scans", "settings": {"encoder": encoder, "transforms": []}},
    }
    _write_untrained(folder / "scans.safetensors", "unet", description, in_channels=1, dim=3)
    return [
        "predict",
        "model=scans.safetensors",
        "input=scan.laz",
        "output=labelled.laz",
        "overwrite=true",
    ]


def _write_untrained(
    path: Path, name: str, description: dict[str, Any], in_channels: int, dim: int
) -> None:
    spec = configs.compose(f"network={name}", "network.widths=[16,32,48]").network
    classes = len(description["classes"])
    network = build_network(spec, in_channels=in_channels, dim=dim, num_classes=classes)
    write_model(path, network.state_dict(), description | {"network": network.built_from})
