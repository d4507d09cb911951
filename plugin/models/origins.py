"""Where a checkpoint's weights started, which decides whether checkpoints can be averaged.

Networks that start from other weights put the same features into other channels, so their mean is
no better than chance. The `origin` of a checkpoint is the digest of the trained file that its run
started from, or else a random name of that run.
"""

import math
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..utils.files import digest_of

_MARK = "_origin"  # an attribute of a module


def mark_start(network: nn.Module, path: Path) -> None:
    """Note that the network starts from the trained weights in this file."""
    vars(network)[_MARK] = digest_of([path])[:32]


def origin_of(model: nn.Module) -> str:
    """The origin of a model that is about to be trained."""
    marks = (vars(module)[_MARK] for module in model.modules() if _MARK in vars(module))
    origin: str = next(marks, None) or vars(model).setdefault(_MARK, uuid.uuid4().hex)
    return origin


def seem_related(first: Mapping[str, Any], second: Mapping[str, Any], is_one_folder: bool) -> bool:
    """Whether two states have one origin, for checkpoints that do not record it.

    Weights of different origins are uncorrelated. Those of one folder may be a whole run apart, so
    any clear correlation will do for them.
    """
    products = [
        (_standardised(weight) * _standardised(second[key])).flatten()
        for key, weight in first.items()
        if _is_varied_matrix(weight) and _is_varied_matrix(second[key])
    ]
    if not products:
        return True
    count = sum(map(len, products))
    correlation = sum(float(part.sum()) for part in products) / count
    beyond_chance = min(max(0.1, 4 / math.sqrt(count)), 0.5)
    return correlation > (beyond_chance if is_one_folder else 0.9)


def _is_varied_matrix(value: Any) -> bool:
    if not (isinstance(value, Tensor) and value.is_floating_point() and value.dim() > 1):
        return False
    return value.numel() > 1 and bool(value.max() > value.min())


def _standardised(weight: Tensor) -> Tensor:
    deviation, mean = torch.std_mean(weight.float(), correction=0)
    return (weight.float() - mean) / deviation
