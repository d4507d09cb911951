"""Images, thresholded to sparse or kept dense."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from sparselight.ops.common.geometry import whole_number
from sparselight.utils.containers import with_plain_arguments
from sparselight.utils.randomness import OwnGenerator
from sparselight.utils.registry import users_arguments

from ..batching.batches import GridBatch
from ..batching.collating import BatchMaker, Collate
from ..core.errors import DataError
from ..core.registries import register_data
from ..core.samples import Array, Sample, targets_of
from ..core.targets import LABEL
from ..encoders.grid import PixelEncoder
from ..formats.arrays import read_idx
from ..formats.guards import broken, reading
from ..formats.pixels import Pixels, read_pixels
from ..formats.remarks import collecting
from ..reading.image_finder import DATASETS, ImageFinder
from ..sources.cache import Parsed, Record
from ..splits.splitting import Splits
from ..transforms.images import CenterCrop, RandomCrop, ValueTransform
from ..transforms.points import always_applies
from .files import FileData
from .inputs import Input, as_array
from .pixel_ranges import Ranges, checked_ranges, found_ranges, scaled_to_bytes


@register_data("images")
class ImageData(FileData):
    """Class folders of images, or IDX files such as MNIST's.

    Args:
        dataset: `mnist`, `fashion_mnist` or `emnist_SPLIT`. It names the classes, and torchvision
            downloads it into `path` unless its files are there.
        size: the side of the square that images are fitted into. By default the first image's
            longer side, up to 128.
        channels: 1 or 3. By default 3 if any of the first images has colour.
        threshold: a pixel is a site if a channel, from 0 to 1, is above it. None keeps them dense.
        invert: for dark ink on light paper. By default, if the first images' edges are light.
        pixel_range: `[black, white]` of 16-bit and float images, or one under each of the keys
            `integer` and `float`. By default the range that the images use together. `full` is
            up to 65,535 for whole numbers and 255 for floats, whatever they hold.
    """

    @with_plain_arguments
    def __init__(
        self,
        path: Any = None,
        *,
        dataset: str | None = None,
        size: int | None = None,
        channels: int | None = None,
        threshold: float | None = 0.1,
        invert: bool | None = None,
        pixel_range: Sequence[float] | Mapping[str, Sequence[float]] | str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(path, **options)
        if dataset is not None and dataset not in DATASETS and not dataset.startswith("emnist_"):
            raise DataError(
                f"expected mnist, fashion_mnist or emnist_SPLIT as dataset, got {dataset!r}"
            )
        if channels not in (None, 1, 3) or not 0 <= (threshold or 0) < 1:
            raise DataError(
                f"expected 1 or 3 channels and 0 <= threshold < 1, got {channels} and {threshold}"
            )
        self.dataset, self.threshold = dataset, threshold
        size = size and whole_number("size", size, 1, 8192)
        self.given = {"size": size, "channels": channels, "invert": invert}
        self._given_ranges = checked_ranges(pixel_range)
        self.finder = ImageFinder(self.suffixes, dataset, any(self.patterns.values()))

    def encoding_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"dataset": self.dataset, "threshold": self.threshold}
        settings["pixel_range"] = json.loads(json.dumps(self._ranges))  # with lists for tuples
        settings |= self._form | super().encoding_settings()
        del settings["encoder"]
        return settings

    def parse_settings(self) -> Any:
        return self._form, self._ranges, users_arguments(self)

    def parse(self, path: Path) -> Parsed:
        images = self._read(path)
        labels: Sequence[str | None] = [None] * len(images)
        for companion in self.finder.companions(path)[:1]:
            with reading(companion):
                labels = [str(label) for label in read_idx(companion).ravel().tolist()]
            if len(labels) != len(images):
                raise broken(companion, f"it has {len(labels):,} labels for {len(images):,} images")
        pairs = zip(images, labels, strict=True)
        records = [Record({"image": self._fitted(image)}, label) for image, label in pairs]
        peaks = [int(record.arrays["image"].max()) for record in records]
        return Parsed(records, {"brightest": max(peaks, default=0)})

    def make_sample(self, arrays: dict[str, Array], label: int) -> tuple[Tensor, int]:
        return torch.from_numpy(arrays["image"] / np.float32(255)), label

    def input_from_points(self, points: Any, fields: Mapping[str, Any]) -> Input:
        """Here the array is an image: `[height, width]` or `[height, width, 3]`."""
        pixels = as_array(points)
        pixels = pixels[..., None] if pixels.ndim == 2 else pixels
        is_image = pixels.ndim == 3 and pixels.shape[2] in (1, 3) and pixels.size
        ranges, stored = self._ranges, Pixels(pixels)
        is_deep = pixels.dtype.kind in "iuf" and isinstance(ranges, dict) and stored.depth in ranges
        if is_image and is_deep:
            pixels = scaled_to_bytes(Path("the array"), stored, ranges)
        top = 1 if pixels.dtype.kind in "fb" else 255
        if fields or not is_image or not ((pixels >= 0) & (pixels <= top)).all():
            raise DataError(
                "expected an image of shape [height, width] or [height, width, 3], with whole "
                f"numbers from 0 to 255 or fractions from 0 to 1; got {pixels.dtype} of shape "
                f"{list(pixels.shape)}"
            )
        image = self._fitted(np.round(pixels * (255 / top)).astype(np.uint8))
        return Input([self.make_sample({"image": image}, -1)])

    def input_from_sample(self, sample: Any) -> Input:
        if isinstance(sample, Sample):
            raise DataError("this model reads images; give it files, or arrays of pixels")
        return Input([sample])

    def class_names(self, found: set[str]) -> list[str]:
        # A saved model knows a data set's classes by their names, and the files by their numbers.
        if self._class_titles and self.given_classes in (None, self._class_titles):
            return [str(number) for number in range(len(self._class_titles))]
        return super().class_names(found)

    def load(self) -> Splits:
        splits = super().load()
        self._check_sites()
        is_titled = self._class_titles and self.given_classes in (None, self._class_titles)
        return splits._replace(classes=self._class_titles) if is_titled else splits

    def batch_maker(self, augment: bool = False, vote: int | None = None) -> BatchMaker:
        reshaping, values, moving = list[Any](), list[Any](), list[Any]()
        for transform in self.transforms:
            if isinstance(transform, ValueTransform):
                values.append(transform)
            elif isinstance(transform, CenterCrop | RandomCrop):
                reshaping.append(transform if augment else CenterCrop(transform.side))
            elif augment or always_applies(transform):  # torchvision's are modules
                (reshaping if isinstance(transform, torch.nn.Module) else moving).append(transform)
        return _CollateImages(reshaping, self.threshold, values, moving, vote)

    @property
    def _class_titles(self) -> list[str]:
        if self.dataset in (None, "mnist"):
            return []
        from torchvision import datasets

        variant = str(self.dataset).removeprefix("emnist_")
        return list(datasets.EMNIST.classes_split_dict.get(variant, datasets.FashionMNIST.classes))

    @cached_property
    def _ranges(self) -> Ranges | str | None:
        if self._given_ranges is None and self.path is not None:
            return found_ranges(self.folder.files, self.cache_dir)
        return self._given_ranges

    def _read(self, path: Path) -> Array:
        """Read a file as `[images, height, width, channels]` bytes."""
        return scaled_to_bytes(path, read_pixels(path), self._ranges)

    def _check_sites(self) -> None:
        """Refuse images of which none has a site, or deep ones of which most have none."""
        if self.threshold is None:
            return
        peaks = np.array([entry.facts.get("brightest", 255) for _, entry in self.index.entries])
        is_empty = peaks / np.float32(255) <= self.threshold
        # One saturated pixel, or a mark for missing data, stretches a range that is found.
        is_stretched = self._given_ranges is None and self._ranges and is_empty.mean() > 0.5
        if is_empty.all() or is_stretched:
            remedy = "lower data.threshold, or set it to null to keep the images dense"
            if self._ranges:
                remedy = f"data.pixel_range is {self._ranges}; set that, or {remedy}"
            raise DataError(
                f"{is_empty.sum():,} of the {len(peaks):,} image file(s) in {self.path} have no "
                f"site, since no pixel is above {self.threshold:g} of white: {remedy}"
            )

    @cached_property
    def _form(self) -> dict[str, Any]:
        if None not in self.given.values():
            return self.given
        paths = self.folder.files
        probes: list[Array] = []
        for path in (
            paths[:1] if self.finder.companions(paths[0]) else paths[:: len(paths) // 16 + 1]
        ):
            with reading(path), collecting():  # parsing makes the same remarks
                probes.extend(self._read(path)[:16])
        edges = [np.concatenate([p[0], p[-1], p[:, 0], p[:, -1]]).mean() for p in probes]
        found = {
            "size": min(max(probes[0].shape[:2]), 128),
            "channels": 3 if any(np.ptp(p, axis=2).any() for p in probes) else 1,
            "invert": self.threshold is not None and bool(np.median(edges) > 200),
        }
        return {key: found[key] if value is None else value for key, value in self.given.items()}

    def _fitted(self, pixels: Array) -> Array:
        size, channels, invert = self._form.values()
        pixels = 255 - pixels if invert else pixels
        if pixels.shape != (size, size, channels):
            image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
            image = ImageOps.pad(image.convert("L" if channels == 1 else "RGB"), (size, size))
            pixels = np.atleast_3d(np.asarray(image))
        return pixels.transpose(2, 0, 1)


@dataclass(frozen=True)
class _CollateImages:
    reshaping: Sequence[Callable[[Tensor], Tensor]]
    threshold: float | None
    values: Sequence[Callable[[Tensor], Tensor]]
    moving: Sequence[Any]
    vote: int | None

    def __call__(self, items: Sequence[tuple[Tensor, Any]]) -> GridBatch:
        samples = []
        for item in items:
            image, targets = self._reshaped(item[0]), targets_of(item)
            active = image.numpy().max(axis=0) > (
                -np.inf if self.threshold is None else self.threshold
            )
            for transform in self.values:
                image = transform(image)
            rows, columns = active.nonzero()
            points = np.column_stack([columns, len(active) - 1 - rows])
            label, features = targets.pop(LABEL).values, image.numpy()[:, active].T
            samples.append(Sample(points, label, features, None, active.shape[::-1], targets))
        encoder = PixelEncoder(max(active.shape), dense=self.threshold is None)
        return Collate(encoder, self.moving, self.vote).on_grid(samples)

    def _reshaped(self, image: Tensor) -> Tensor:
        with nullcontext() if self.vote is None else OwnGenerator(self.vote):
            for transform in self.reshaping:
                image = transform(image)
        return image
