"""Transforms of `[channels, height, width]` images. None changes its input."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.errors import DataError
from ..core.registries import register_transform

_CAFFE_BGR_MEAN = (103.939, 116.779, 123.68)


@register_transform("CenterCrop")
@dataclass(frozen=True)
class CenterCrop:
    """Cut out the middle square.

    Attributes:
        side: of the square. A smaller image gives the largest that fits.

    >>> CenterCrop(2)(torch.zeros(3, 4, 6)).shape
    torch.Size([3, 2, 2])
    """

    side: int
    always = True

    def __call__(self, image: Tensor) -> Tensor:
        side = min(self.side, *image.shape[-2:])
        top, left = ((length - side) // 2 for length in image.shape[-2:])
        return image[..., top : top + side, left : left + side]


@register_transform("RandomCrop")
@dataclass(frozen=True)
class RandomCrop:
    """Cut out a random square in training, and the middle one otherwise.

    Attributes:
        side: of the square. A smaller image gives the largest that fits.
    """

    side: int
    always = True

    def __call__(self, image: Tensor) -> Tensor:
        return self.crop(image)[0]

    def crop(
        self, image: Tensor, top: int | None = None, left: int | None = None
    ) -> tuple[Tensor, int, int]:
        """The crop, its top and its left. Pass those back to crop other frames alike.

        Args:
            image: `[channels, height, width]`.
            top, left: the crop's first row and column. Each is random if left out.
        """
        side = min(self.side, *image.shape[-2:])
        offsets = []
        for offset, length in zip((top, left), image.shape[-2:], strict=True):
            offsets.append(int(torch.randint(length - side + 1, ())) if offset is None else offset)
            if not 0 <= offsets[-1] <= length - side:
                raise DataError(f"expected an offset from 0 to {length - side}, got {offset}")
        top, left = offsets
        return image[..., top : top + side, left : left + side], top, left


class ValueTransform:
    """Changes values, not places. It runs on every split, after the sites are chosen."""

    always = True


@register_transform("MeanStd")
@dataclass(frozen=True)
class MeanStd(ValueTransform):
    """`(image - mean) / std`.

    Attributes:
        mean, std: a value for each channel.

    >>> MeanStd([1.0], [2.0])(torch.full((1, 1, 2), 5.0))
    tensor([[[2., 2.]]])
    """

    mean: Sequence[float]
    std: Sequence[float]

    def __call__(self, image: Tensor) -> Tensor:
        return (image - _per_channel(self.mean, image)) / _per_channel(self.std, image)


@register_transform("NormalizeRange")
@dataclass(frozen=True)
class NormalizeRange(ValueTransform):
    """Stretch the whole image's values to a range.

    Attributes:
        low, high: what the least and the greatest value become. A constant image gives `low`.
    """

    low: float = -1.0
    high: float = 1.0

    def __call__(self, image: Tensor) -> Tensor:
        least, greatest = image.aminmax()
        return self.low + (image - least) * (self.high - self.low) / (greatest - least + 1e-7)


@register_transform("CaffePreprocess")
@dataclass(frozen=True)
class CaffePreprocess(ValueTransform):
    """From RGB in 0 to 1, to BGR in 0 to 255 less ImageNet's mean."""

    def __call__(self, image: Tensor) -> Tensor:
        return image.flip(-3) * 255 - _per_channel(_CAFFE_BGR_MEAN, image)


@register_transform("CaffeDeprocess")
@dataclass(frozen=True)
class CaffeDeprocess(ValueTransform):
    """The inverse of `CaffePreprocess`, without clamping."""

    def __call__(self, image: Tensor) -> Tensor:
        return ((image + _per_channel(_CAFFE_BGR_MEAN, image)) / 255).flip(-3)


def _per_channel(values: Sequence[float], image: Tensor) -> Tensor:
    column = image.new_tensor(values).reshape(-1, 1, 1)
    if len(column) != image.shape[-3]:
        raise DataError(f"expected an image of {len(column)} channels, got {image.shape[-3]}")
    return column
