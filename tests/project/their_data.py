import os
import time
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning import LightningDataModule

import sparselight as sl
from sparselight.datamodules import Sample, collate


class Lines(LightningDataModule):
    """It shuffles with torch's global generator, and has no validation."""

    num_classes = 2

    def train_dataloader(self):
        lines = torch.rand(12, 1, 5, 9, generator=torch.Generator().manual_seed(0))
        items = [(sl.SparseTensor.from_dense(line), n % 2) for n, line in enumerate(lines)]
        return torch.utils.data.DataLoader(items, 4, shuffle=True, collate_fn=collate)


class Downloading(Lines):
    def prepare_data(self):
        with open("prepared", "a") as file:
            print(os.getpid(), file=file)
        time.sleep(0.5)
        Path("downloaded").touch()

    def setup(self, stage):
        assert Path("downloaded").exists()


class Labelled:
    """A Dataset whose samples all have this label, or with None have 0 and 1 in turn."""

    def __init__(self, label, count=8):
        self.label, self.count = label, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return Sample(
            np.eye(3)[:, :2] * (1, index), index % 2 if self.label is None else self.label
        )
