"""Reading the settings of a run, and starting or resuming it."""

import random
from collections.abc import Mapping, MutableMapping
from typing import Any

import torch
from torch import nn

from sparselight.ops.common.geometry import whole_number

from .batches import Passes
from .resuming import resume

__all__ = ["ClassificationTrainValidate"]

_DEFAULTS = {
    "n_epochs": 100,
    "initial_lr": 0.1,
    "lr_decay": 0.04,
    "weight_decay": 1e-4,
    "momentum": 0.9,
    "check_point": False,
}


def ClassificationTrainValidate(
    model: nn.Module, dataset: Mapping[str, Any], p: MutableMapping[str, Any]
) -> None:
    """Train a classifier with `sparselight.tasks.Classification`, and validate after each epoch.

    It minimises the cross-entropy by SGD with Nesterov momentum. Each phase prints its top-1 and
    top-5 errors, loss and time; validation also prints its cost per sample. Each writes its soft
    confusion matrix to the current folder, as `train confusion matrix` or `test confusion matrix`
    with the endings `.csv` and `.png`. The model is left in evaluation mode.

    The keys of `p`, with their defaults:

    - `n_epochs`, 100: the last epoch. The first is 1.
    - `initial_lr`, 0.1, and `lr_decay`, 0.04: epoch `e` has the learning rate
      `initial_lr * exp(-lr_decay * (e - 1))`.
    - `weight_decay`, 1e-4, and `momentum`, 0.9: for every parameter.
    - `check_point`, False: keep `epoch.pth`, `model.pth` and `training_state.pth` in the current
      folder, and resume if the first is there. The last holds the momentum and the state of the
      random generators; SparseConvNet's own files resume without it.
    - `use_cuda`, or formerly `use_gpu`: move the model and the batches to the GPU. By default,
      whether there is one.
    - `test_reps`, 1: the number of passes over the validation data, which vote with their logits.

    Args:
        model: takes a batch's `input`, and gives `[samples, classes]` logits.
        dataset: `"train"` and `"val"`, each an iterable of batches, such as a `DataLoader`, or a
            function that returns one for each pass. A batch is a dictionary of the `input`, the
            `[samples]` classes as `target` and, for voting, the samples' numbers as `idx`.
        p: the settings above. It gains the defaults, and the epoch that the run starts at as
            `epoch`.
    """
    # Here, so that importing `scn` loads no Lightning. Loading it draws a random number.
    random_state = random.getstate()
    from .task import ReportingClassification
    from .trainer import fit

    random.setstate(random_state)
    _fill_in_defaults(p)
    test_reps = whole_number("test_reps", p["test_reps"])
    train = Passes(dataset, "train", 1, p["use_cuda"])
    val = Passes(dataset, "val", test_reps, p["use_cuda"])
    if p["use_cuda"]:
        model.cuda()
    optimizer = torch.optim.SGD(
        model.parameters(),
        lr=p["initial_lr"],
        momentum=p["momentum"],
        weight_decay=p["weight_decay"],
        nesterov=p["momentum"] > 0,
    )
    p["epoch"] = resume(model, optimizer) if p["check_point"] else 1
    print(p)
    print("#parameters", sum(parameter.numel() for parameter in model.parameters()))
    epochs = p["n_epochs"] - p["epoch"] + 1
    if epochs > 0:
        task = ReportingClassification(
            model,
            optimizer,
            first_epoch=p["epoch"],
            lr_decay=p["lr_decay"],
            is_voting=test_reps > 1,
            saves_checkpoints=p["check_point"],
        )
        fit(task, train, val, epochs)
        model.eval()


def _fill_in_defaults(p: MutableMapping[str, Any]) -> None:
    """In SparseConvNet's order, since `p` is printed."""
    for key, default in _DEFAULTS.items():
        p.setdefault(key, default)
    if "use_gpu" in p:
        p["use_cuda"] = p.pop("use_gpu")
    p.setdefault("use_cuda", torch.cuda.is_available())
    p.setdefault("test_reps", 1)
