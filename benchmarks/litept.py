"""Compare `network=litept_small` with LitePT's own file on the stand-ins, in results and in time.

    python -m benchmarks.litept CLONE [SCENE]

CLONE is a checkout of github.com/prs-eth/LitePT, which needs timm, addict and colorhash. Both get
the same weights. The two cut large samples into other patches, so the results are compared on a
part of the scene that is one patch.
"""

import argparse
import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import sparselight as sl
from sparselight.compat import spconv

from . import scenes
from .timing import medians

_SHAPE: dict[str, Any] = {"in_channels": 6, "dim": 3, "num_classes": 20}
_SMALL_SITES = 5000
_WEIGHTED = (nn.Linear, nn.LayerNorm, nn.BatchNorm1d, sl.nn.SubmanifoldConv, spconv.SubMConv3d)


def twins() -> dict[str, Any]:
    """Ours and theirs, with the same weights and without dropped paths."""
    ours: Any = sl.build_network("litept_small", **_SHAPE, drop_path=0)
    theirs = sl.build_network("compat_litept", **_SHAPE, arguments={"drop_path": 0.0})
    unet = ours.unet
    in_their_order = [ours.stem, unet.encode[0]]
    for down, encode in zip(unet.down, unet.encode[1:], strict=True):
        in_their_order += [down, encode]
    for up, skip in zip(unet.up[::-1], unet.skip[::-1], strict=True):
        in_their_order += [up, skip]
    pairs = zip(_weighted(*in_their_order, ours.head), _weighted(theirs), strict=True)
    for layer, source in pairs:
        _copy(layer, source)
    for layer in ours.modules():
        if isinstance(layer, sl.nn.Attention):
            _pair_channels_by_halves(layer)
    return {"ours": ours, "theirs": theirs}


def _weighted(*parts: nn.Module) -> Iterator[Any]:
    return (layer for part in parts for layer in part.modules() if isinstance(layer, _WEIGHTED))


@torch.no_grad()
def _copy(layer: Any, source: Any) -> None:
    is_convolution = isinstance(layer, sl.nn.SubmanifoldConv)
    layer.weight.copy_(sl.nn.weight_from_spconv(source.weight) if is_convolution else source.weight)
    if layer.bias is not None:
        layer.bias.copy_(source.bias)
    elif source.bias is not None:
        source.bias.zero_()  # a batch norm follows
    if isinstance(layer, nn.BatchNorm1d):
        layer.eps = source.eps


@torch.no_grad()
def _pair_channels_by_halves(layer: sl.nn.Attention) -> None:
    """Theirs rotates the halves of each third of a head, and ours the halves of the whole head."""
    for parameter in layer.qkv.parameters():
        queries_and_keys = parameter[: 2 * layer.channels]
        by_axis = queries_and_keys.unflatten(0, (2 * layer.heads, 3, 2, -1))
        queries_and_keys.copy_(by_axis.transpose(1, 2).flatten(0, 3))


def _run(network: nn.Module, features: Tensor, coords: Tensor, is_training: bool) -> list[Any]:
    """The logits from the coordinates on, and in training also the input's gradient."""
    features = features.clone().requires_grad_(is_training)
    with torch.set_grad_enabled(is_training):
        logits = network.train(is_training)(sl.SparseTensor(features, coords)).features
    if not is_training:
        return [logits]
    network.zero_grad()
    logits.square().sum().backward()
    return [logits.detach(), features.grad]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.litept", description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("scene", nargs="?", type=Path, help="an .npy file of [N, 3] coordinates")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    sys.path.insert(0, str(options.clone))
    coords = scenes.load(options.scene) if options.scene else scenes.generate()
    coords[:, 1:] -= coords[:, 1:].amin(0)
    features, networks = torch.randn(len(coords), _SHAPE["in_channels"]), twins()

    near = coords[:, 1:].amax(1).argsort(stable=True)[:_SMALL_SITES]
    ours, theirs = (_run(one, features[near], coords[near], True) for one in networks.values())
    for name, actual, expected in zip(("logits", "gradient"), ours, theirs, strict=True):
        print(
            f"Relative difference in the {name}: {(actual - expected).norm() / expected.norm():.0e}"
        )

    for work, is_training in (("Evaluation", False), ("Forward and backward", True)):
        runs = {
            name: functools.partial(_run, network, features, coords, is_training)
            for name, network in networks.items()
        }
        seconds = medians(runs, options.rounds)
        print(
            f"{work} of {len(coords):,} sites: ours {seconds['ours'] * 1e3:.0f} ms, "
            f"theirs {seconds['theirs'] / seconds['ours']:.2f} times as long"
        )


if __name__ == "__main__":
    main()
