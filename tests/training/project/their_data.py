import torch
from pytorch_lightning import LightningDataModule

import sparselight as sl
from sparselight.datamodules import collate


class Lines(LightningDataModule):
    """It shuffles with torch's global generator, and has no validation."""

    num_classes = 2

    def train_dataloader(self):
        lines = torch.rand(12, 1, 5, 9, generator=torch.Generator().manual_seed(0))
        items = [(sl.SparseTensor.from_dense(line), n % 2) for n, line in enumerate(lines)]
        return torch.utils.data.DataLoader(items, 4, shuffle=True, collate_fn=collate)
