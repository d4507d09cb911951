"""The kinds of data as LightningDataModules. No other file of this package loads Lightning."""

from typing import Any

from torch.utils.data import DataLoader

from sparselight.utils.lightning_bases import LightningDataModule

from .batching.loading import suited_to
from .kinds.datasets import DatasetData
from .kinds.images import ImageData
from .kinds.kind import DataKind
from .kinds.pendigits import PendigitsData
from .kinds.shapes import ShapeData
from .kinds.strokes import StrokeData
from .scans import ScanData
from .scans.mix import MixData
from .simulation.data import SimulatedData
from .splits.splitting import chosen_samples


class DataModule(LightningDataModule):
    """Serves a kind of data to a Trainer. `sparselight train` does this by itself.

    Args:
        kind: the data. A class that is a `DataKind` as well, such as `Strokes`, leaves it out.
    """

    def __init__(self, kind: DataKind | None = None) -> None:
        super().__init__()
        self._kind = kind
        self._resumed_epoch, self._counts_by_size = 0, False

    @property
    def kind(self) -> DataKind:
        """The data that it serves."""
        kind = self if self._kind is None else self._kind
        assert isinstance(kind, DataKind), "a DataModule needs a DataKind"
        return kind

    @property
    def classes(self) -> list[str]:
        """The names of the classes."""
        return self.kind.classes

    def encoding(self) -> dict[str, Any]:
        """How to prepare more data alike, as plain values for a saved model."""
        return self.kind.encoding()

    def train_dataloader(self) -> DataLoader[Any]:
        # Workers start on the first batches before Lightning says which epoch it resumes.
        epoch = max(self._resumed_epoch, self.state_dict()["epoch"])
        self._resumed_epoch = 0
        return self._suited(self.kind.training_loader(epoch, self._counts_by_size))

    def val_dataloader(self) -> DataLoader[Any] | list[Any]:
        samples = self.kind.splits.val
        return self._suited(self.kind.scoring_loader(samples)) if len(samples) else []

    def test_dataloader(self) -> DataLoader[Any] | list[Any]:
        samples = self.kind.splits.test
        if not len(samples):
            return []
        return self._suited(self.kind.scoring_loader(samples, self.kind.votes))

    def predict_dataloader(self) -> DataLoader[Any]:
        """The test split in order, or all samples if there is none."""
        _, samples = chosen_samples(self.kind.splits, None)
        return self._suited(self.kind.prediction_loader(samples))

    def state_dict(self) -> dict[str, Any]:
        progress: Any = self.trainer and self.trainer.fit_loop.epoch_progress.current
        return {"epoch": progress.processed if progress else 0, "by_size": self._counts_by_size}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._resumed_epoch = state_dict["epoch"]
        self._counts_by_size = state_dict.get("by_size", True)  # older checkpoints always did

    def _suited(self, loader: DataLoader[Any]) -> DataLoader[Any]:
        if self.trainer is None:
            return loader
        return suited_to(self.trainer.strategy.root_device, loader, self.trainer.num_devices)


def kind_of(data: object) -> DataKind | None:
    """The kind of data behind a datamodule, or None for a user's own LightningDataModule."""
    if isinstance(data, DataModule):
        return data.kind
    return data if isinstance(data, DataKind) else None


class Strokes(StrokeData, DataModule):
    """Drawings from UNIPEN text, Quick Draw ndjson or tables of pen points."""

    kind_name = StrokeData.kind_name


class Pendigits(PendigitsData, Strokes):
    """UCI Pendigits, which is embedded: 10,992 digits of eight pen positions each.

    >>> data = Pendigits(batch_size=5)
    >>> inputs, targets = next(iter(data.test_dataloader()))
    >>> inputs.spatial_size, targets
    ((31, 31), tensor([8, 8, 8, 9, 9]))
    """

    kind_name = PendigitsData.kind_name


class Images(ImageData, DataModule):
    """Class folders of images, or IDX files such as MNIST's."""

    kind_name = ImageData.kind_name


class Shapes(ShapeData, DataModule):
    """Meshes, clouds and occupancy grids, each with a class or with real targets."""

    kind_name = ShapeData.kind_name


class Scans(ScanData, DataModule):
    """Clouds with a class or real targets for each point."""

    kind_name = ScanData.kind_name


class Mix(MixData, DataModule):
    """Several sets of scans in one run, each with its own labels, splits and weight."""

    kind_name = MixData.kind_name


class Simulated(SimulatedData, DataModule):
    """Airborne scans of made-up landscapes, which need no download."""

    kind_name = SimulatedData.kind_name


class Datasets(DatasetData, DataModule):
    """Your own torch Datasets."""
