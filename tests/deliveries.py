"""A stored model of ground (2), vegetation (3, 4, 5) and buildings (6), and scans that suit it."""

from pathlib import Path

import numpy as np

from las_files import terrain
from sparselight.cli import main

MODEL = f"model={Path(__file__).parent}/formats/scans-v1/run/model.safetensors"


def tile(density=4, width=20, depth=20, seed=0):
    """The model's own scans had 4 points a square metre."""
    return terrain(round(density * width * depth), width, depth, seed=seed)


def as_table(scan, path, **fields):
    names = ["classification", "intensity", "return_number", "number_of_returns"]
    columns = dict(zip("xyz", scan.xyz.T, strict=True)) | {n: scan[n] for n in names} | fields
    table = np.column_stack([values for values in columns.values() if values is not None])
    header = ",".join(name for name, values in columns.items() if values is not None)
    Path(path).parent.mkdir(exist_ok=True)
    np.savetxt(path, table, "%.10g", ",", header=header, comments="")


def predict(*words, model=MODEL):
    assert main(["predict", model, *map(str, words)]) == 0
