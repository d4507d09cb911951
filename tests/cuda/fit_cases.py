"""A short fit of each task, on data that is embedded or generated."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

ELEMENTS = {"H": 1.0, "C": 12.0, "O": 16.0}

STROKES = "data=strokes data.batch_size=32 data.encoder.size=16 data.encoder.extent=12"
SCANS = "data=scans data.crop_size=null data.batch_size=2 task=segmentation network=unet"
MOLECULES = "data=molecules data.targets=[mass] task=regression network=molecules"
# With Adam or long steps, two fits that differ only in rounding soon part.
COMMON = "optimizer=sgd trainer.max_epochs=2 trainer.enable_progress_bar=false"
# The callbacks that draw would take longer than all the rest.
TINY = (
    "trainer.max_epochs=1 data.batch_size=4 network.widths=[4,8] "
    "callbacks=[checkpoints,sanitation,guard]"
)


class Case(NamedTuple):
    data: Path
    words: str  # those after `sparselight train`
    input: Path | None  # for `predict`, which a VAE does not support


def write_scans(folder, count, points):
    """Rolling ground, a flat roof and a tree. A class is told by its shape."""
    random = np.random.default_rng(0)
    folder.mkdir()
    for number in range(count):
        side = (points / 8) ** 0.5
        x, y = random.uniform(0, side, (2, points))
        label = np.select([x < side / 3, y < side / 3], [1, 2], 0)
        heights = [np.sin(x) / 2, np.full(points, 4.0), random.uniform(1, 5, points)]
        table = np.column_stack([x, y, np.choose(label, heights), label])
        np.savetxt(
            folder / f"{number}.csv", table, "%.3f,%.3f,%.3f,%d", header="x,y,z,label", comments=""
        )


def write_molecules(folder, count):
    random = np.random.default_rng(0)
    atoms, targets = ["sample,element,x,y,z"], ["sample,mass"]
    for sample in range(count):
        elements = random.choice(list(ELEMENTS), random.integers(3, 9))
        for element in elements:
            atoms.append(
                f"{sample},{element},{','.join(f'{v:.2f}' for v in random.normal(0, 1.5, 3))}"
            )
        targets.append(f"{sample},{sum(ELEMENTS[element] for element in elements)}")
    folder.mkdir()
    (folder / "atoms.csv").write_text("\n".join(atoms))
    (folder / "targets.csv").write_text("\n".join(targets))


def write_drawings(folder, count):
    """Lines, corners and zigzags, in a folder for each class."""
    random = np.random.default_rng(0)
    shapes = {
        "line": [(0, 0), (1, 1)],
        "corner": [(0, 1), (0, 0), (1, 0)],
        "zigzag": [(0, 1), (1, 1), (0, 0), (1, 0)],
    }
    for name, corners in shapes.items():
        rows = ["sample,x,y"]
        for sample in range(count // len(shapes)):
            points = np.array(corners) + random.normal(0, 0.15, (len(corners), 2))
            rows += [f"{sample},{x:.3f},{y:.3f}" for x, y in points]
        (folder / name).mkdir(parents=True)
        (folder / name / "drawings.csv").write_text("\n".join(rows))


def prepare(folder, tiny):
    """Write the data, and return each task's case."""
    drawings, scans, molecules = (folder / name for name in ("drawings", "scans", "molecules"))
    write_drawings(drawings, 12 if tiny else 600)
    write_scans(scans, *((4, 60) if tiny else (32, 2000)))
    write_molecules(molecules, 14 if tiny else 600)
    cases = {
        "classification": Case(drawings, f"{STROKES} optimizer.lr=0.01", drawings),
        "segmentation": Case(scans, f"{SCANS} optimizer.lr=0.01", scans / "0.csv"),
        "regression": Case(molecules, f"{MOLECULES} optimizer.lr=0.0005", molecules),
        "vae": Case(drawings, f"experiment=pendigits_vae {STROKES} optimizer.lr=0.0005", None),
    }
    more = f"{COMMON} {TINY}" if tiny else COMMON
    return {task: case._replace(words=f"{case.words} {more}") for task, case in cases.items()}
