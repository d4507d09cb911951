"""Times a 3x3x3 submanifold convolution, forward and backward, beside plain PyTorch."""

import argparse
from pathlib import Path

import torch
from torch import Tensor

import sparselight as sl

from . import baseline, scenes
from .timing import agree, medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", nargs="?", type=Path, help="an .npy file of [N, 3] coordinates")
    parser.add_argument("--channels", type=int, default=32)
    arguments = parser.parse_args()
    coords = scenes.load(arguments.scene) if arguments.scene else scenes.generate()
    features, grad = torch.randn(2, len(coords), arguments.channels)
    x = sl.SparseTensor(features.requires_grad_(), coords)
    layer = sl.nn.SubmanifoldConv(arguments.channels, arguments.channels, dim=3, bias=False)
    weight = baseline.from_torch_layout(layer.weight).requires_grad_()
    pairs = baseline.submanifold_pairs(coords)

    def ours() -> tuple[Tensor, ...]:
        y = layer(x).features
        inputs, weights = torch.autograd.grad(y, [features, layer.weight], grad)
        return y, inputs, baseline.from_torch_layout(weights)

    def plain() -> tuple[Tensor, ...]:
        y = baseline.convolve(features, weight, pairs)
        return y, *torch.autograd.grad(y, [features, weight], grad)

    if not agree(ours(), plain()):
        raise SystemExit("the contenders disagree")
    seconds = medians({"sparselight": ours, "plain PyTorch": plain}, rounds=11)
    for name, median in seconds.items():
        print(f"{name:14} {median * 1e3:7.1f} ms  {median / seconds['sparselight']:.1f}x")


if __name__ == "__main__":
    main()
