"""The soft confusion matrix, and SparseConvNet's two files of it."""

from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from ...utils.files import writing

__all__ = ["SoftConfusion"]


class SoftConfusion:
    """Each sample adds its probabilities to the row of its true class."""

    def __init__(self) -> None:
        self._matrix: Tensor | None = None

    def add(self, logits: Tensor, targets: Tensor) -> None:
        if self._matrix is None:
            self._matrix = logits.new_zeros(logits.shape[1], logits.shape[1])
        self._matrix.index_add_(0, targets, logits.detach().softmax(1))

    def write(self, phase: str) -> None:
        """Write the sums as a table, and each row's shares as a grey picture."""
        assert self._matrix is not None
        matrix = self._matrix.cpu().numpy()
        with writing(Path(f"{phase} confusion matrix.csv"), overwrite=True) as file:
            np.savetxt(file, matrix, fmt="%.9g", delimiter=",")  # all the digits of a float32
        # A class without samples has a black row, and so does one whose logits diverged.
        greys = np.nan_to_num(matrix * (255 / (matrix.sum(1, keepdims=True) + 1e-9)))
        with writing(Path(f"{phase} confusion matrix.png"), overwrite=True) as file:
            Image.fromarray(greys.astype(np.uint8)).save(file, format="PNG")
