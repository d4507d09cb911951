"""Inputs and random networks for the tests of the stand-in. `library` is it or spconv itself."""

import random

import torch
from torch import nn


def random_rows(shape, channels=3, samples=2, density=0.4, repeats=0, dtype=torch.float32):
    """Features and int32 indices in no order. `repeats` rows lie on the site of another."""
    indices = (torch.rand(samples, *shape) < density).nonzero()
    indices = torch.cat([indices, indices[torch.randint(max(len(indices), 1), (repeats,))]])
    indices = indices[torch.randperm(len(indices))].int()
    return torch.randn(len(indices), channels, dtype=dtype), indices


def random_tensor(library, shape=(6, 7), samples=2, **options):
    features, indices = random_rows(shape, samples=samples, **options)
    return library.SparseConvTensor(features.requires_grad_(), indices, shape, samples)


def by_coordinate(x):
    """Indices and features in coordinate order. Rows that share a site keep their order."""
    rows = x.indices.tolist()
    order = sorted(range(len(rows)), key=rows.__getitem__)
    return x.indices[order], x.features[order]


def small_unet(library):
    return library.SparseSequential(
        library.SubMConv2d(3, 4, 3, indice_key="fine"),
        nn.BatchNorm1d(4),
        nn.ReLU(),
        library.SparseConv2d(4, 5, 3, 2, 1, indice_key="down"),
        library.SubMConv2d(5, 5, 3, indice_key="coarse"),
        library.SubMConv2d(5, 5, 1),
        library.SparseInverseConv2d(5, 4, 3, "down"),
        nn.Linear(4, 6),
        library.SubMConv2d(6, 2, 3, indice_key="fine"),
    )


class RandomNetwork:
    """Draws the same layers from the same seed, for either library."""

    KINDS = ("submanifold", "residual", "pointwise", "strided", "pool", "transposed")

    def __init__(self, library, seed):
        self.library, self.random = library, random.Random(seed)
        self.ndim = 1 + seed % 4
        self.shape = self.axes(*{1: (40, 60), 2: (10, 16), 3: (7, 9), 4: (5, 6)}[self.ndim])
        self.keys = 0
        self.network = self.level(3, self.shape, depth=2, is_undone=False)

    def axes(self, least, most, step=1):
        return [self.random.randrange(least, most + 1, step) for _ in range(self.ndim)]

    def layer(self, kind, *arguments, **options):
        return getattr(self.library, f"{kind}{self.ndim}d")(*arguments, **options)

    def conv(self, kind, *arguments, **options):
        return self.layer(kind, *arguments, bias=self.random.random() < 0.5, **options)

    def new_key(self):
        self.keys += 1
        return f"key{self.keys}"

    def level(self, width, shape, depth, is_undone):
        """Layers that keep the width, and the sites too if a layer above must be undone."""
        layers = []
        for kind in self.random.sample(self.KINDS, 4):
            if kind in self.KINDS[:3]:
                layers += getattr(self, kind)(width)
            elif depth:
                is_kept = not is_undone and self.random.random() < 0.4
                layers += self.resampling(kind, width, shape, depth, is_kept)
                if is_kept:
                    break
        return self.library.SparseSequential(*layers)

    def submanifold(self, width):
        window = (self.axes(1, 5 if self.ndim < 3 else 3, 2), 1, self.axes(0, 2), self.axes(1, 2))
        key = self.random.choice([None, self.new_key()])
        return [
            self.conv("SubMConv", width, 6, *window, indice_key=key),
            nn.Tanh(),
            self.conv("SubMConv", 6, width, *window, indice_key=key),
        ]

    def residual(self, width):
        norm = nn.BatchNorm1d(width)
        nn.init.constant_(norm.bias, 0.1)  # or a constant channel would lie on the ReLU's kink
        branch = self.library.SparseSequential(norm, nn.LeakyReLU(0.3), *self.submanifold(width))
        branches = self.library.ConcatTable().add(branch).add(self.library.Identity())
        if self.random.random() < 0.5:
            return [branches, self.library.AddTable()]
        return [branches, self.library.JoinTable(), nn.Linear(2 * width, width)]

    def pointwise(self, width):
        return [self.conv("SparseConv", width, 5, 1), self.conv("SubMConv", 5, width, 1)]

    def resampling(self, kind, width, shape, depth, is_kept):
        kernel, stride, dilation = self.axes(1, 3), self.axes(1, 2), self.axes(1, 2)
        kernel[0] = max(kernel[0], 2)
        padding = [self.random.randrange(k) for k in kernel]
        window, key, sizes = (kernel, stride, padding, dilation), self.new_key(), self.library.ops
        if kind == "transposed":
            shape = sizes.get_deconv_output_size(shape, *window, [0] * self.ndim)
            down = self.conv("SparseConvTranspose", width, width, *window, indice_key=key)
        elif kind == "strided":
            shape = sizes.get_conv_output_size(shape, *window)
            down = self.conv("SparseConv", width, width, *window, indice_key=key)
        else:
            shape = sizes.get_conv_output_size(shape, *window)
            down = self.layer("SparseMaxPool", *window, indice_key=key)
        has_room = min(shape) >= 5 and torch.Size(shape).numel() < 2000
        inner = self.level(width, shape, depth - 1 if has_room else 0, is_undone=not is_kept)
        if is_kept:
            return [down, inner]
        return [down, inner, self.conv("SparseInverseConv", width, width, kernel, key)]
