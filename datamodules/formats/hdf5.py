"""HDF5, as named arrays."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ..core.samples import Array
from .guards import broken, check_size, optional
from .remarks import passed_over

HDF5_SUFFIXES = (".h5", ".hdf5")


def read_hdf5(path: Path) -> dict[str, Array]:
    """Read all arrays, each under its own name, or under its full path if names collide."""
    h5py = optional("h5py", path)
    with h5py.File(path, "r", locking=False) as file:
        items: dict[str, Any] = {}
        file.visititems(items.__setitem__)  # it follows no link into another file
        datasets = {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}
        check_size(path, sum(dataset.nbytes for dataset in datasets.values() if dataset.shape))
        uses = Counter(name.rpartition("/")[2] for name in datasets)
        arrays = {}
        for name, dataset in datasets.items():
            if dataset.external or dataset.is_virtual:
                raise broken(path, f"its array {name} is kept in other files; save it in this one")
            is_text = h5py.check_string_dtype(dataset.dtype) is not None
            if dataset.shape is None or (dataset.dtype.hasobject and not is_text):
                passed_over(path, 1, "array(s) of uneven rows, or of none,")
                continue
            last = name.rpartition("/")[2]
            values = np.array(dataset.asstr("utf-8")[()], str) if is_text else dataset[()]
            arrays[last if uses[last] == 1 else name] = np.asarray(values)
    return arrays
