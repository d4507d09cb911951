"""`ClassificationTrainValidate` against a plain torch loop."""

import copy
import logging
import math
import os
import random
import re
import signal
import warnings
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

from sparselight import ModelFileError, scn

CLASSES = 7
CONFUSION_FILES = {f"{p} confusion matrix.{e}" for p in ("train", "test") for e in ("csv", "png")}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("script"))


def network():
    return nn.Sequential(
        scn.InputLayer(1, 4),
        scn.SubmanifoldConvolution(1, 2, 3, 1, False),
        scn.BatchNormReLU(3),
        scn.SparseToDense(1, 3),
        nn.Flatten(),
        nn.Linear(12, CLASSES),
    )


def loader(count, pair=scn.InputLayerInput):
    """Shuffled batches of 4 and fewer. A sample has two sites, and noise from every generator."""
    values = torch.randn(count, 2, 2, generator=torch.Generator().manual_seed(count))

    def collate(numbers):
        coords = [[site, row] for row, n in enumerate(numbers) for site in (n % 3, 3)]
        noise = random.random() + np.random.rand() + torch.randn(2 * len(numbers), 2)
        features = values[numbers].flatten(0, 1) + 0.3 * noise
        idx = torch.tensor(numbers)
        return {"input": pair(torch.tensor(coords), features), "target": idx % 6, "idx": idx}

    return DataLoader(range(count), batch_size=4, shuffle=True, collate_fn=collate)


def dataset():
    return {"train": loader(10), "val": loader(7)}


def seed(number):
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(number)


def draws():
    return random.random(), np.random.rand(), torch.rand(()).item()


def train(model, data=None, **p):
    scn.ClassificationTrainValidate(model, data or dataset(), {"use_cuda": False} | p)


def printed(capsys):
    return re.sub(r"time:\d+\.\ds", "time", capsys.readouterr().out).splitlines()


def figures(logits, targets):
    ranks = (logits > logits.gather(1, targets[:, None])).sum(1)
    top1, top5 = (100 * (ranks >= k).sum().item() / len(ranks) for k in (1, 5))
    return f"top1={top1:.2f}% top5={top5:.2f}% nll:{functional.cross_entropy(logits, targets):.2f} time"


def costs(passes):
    """Two sites, each with a 2 by 3 matrix."""
    return f"{12 * passes:.3e} MultiplyAdds/sample {6 * passes:.3e} HiddenStates/sample"


def plain_loop(model, epochs, rate=0.1, decay=0.04, weight_decay=1e-4, momentum=0.9, passes=1):
    """The lines to print, and the last logits and targets of each phase."""
    data, lines, last = dataset(), [], {}
    sgd = torch.optim.SGD(model.parameters(), rate, momentum, 0, weight_decay, nesterov=True)
    for epoch in epochs:
        sgd.param_groups[0]["lr"] = rate / math.exp(decay) ** (epoch - 1)
        logits, targets = torch.zeros(10, CLASSES), torch.arange(10) % 6
        for batch in data["train"]:
            output = model.train()(batch["input"])
            sgd.zero_grad()
            functional.cross_entropy(output, batch["target"]).backward()
            sgd.step()
            logits[batch["idx"]] = output.detach()
        lines.append(f"{epoch} train: {figures(logits, targets)}")
        last["train"] = logits, targets
        logits, targets = torch.zeros(7, CLASSES), torch.arange(7) % 6
        for done in range(1, passes + 1):
            for batch in data["val"]:
                logits[batch["idx"]] += model.eval()(batch["input"]).detach()
            label = "test: " if passes == 1 else f"test rep  {done} :"
            lines.append(f"{epoch} {label} {figures(logits / done, targets)} {costs(done)}")
        last["test"] = logits, targets
    return lines, last


def assert_same_weights(model, expected):
    torch.testing.assert_close(model.state_dict(), expected.state_dict())


@pytest.mark.parametrize(
    ("p", "settings"),
    [
        ({}, {}),
        (
            {
                "initial_lr": 0.3,
                "lr_decay": 0.5,
                "weight_decay": 0.1,
                "momentum": 0.6,
                "test_reps": 3,
            },
            {"rate": 0.3, "decay": 0.5, "weight_decay": 0.1, "momentum": 0.6, "passes": 3},
        ),
    ],
)
def test_weights_lines_and_files_are_those_of_a_plain_loop(p, settings, capsys):
    model = network().eval()
    expected = copy.deepcopy(model)
    seed(1)
    lines, last = plain_loop(expected, [1, 2, 3], **settings)
    next_draws = draws()
    seed(1)
    train(model, n_epochs=3, **p)
    assert draws() == next_draws
    assert_same_weights(model, expected)
    assert printed(capsys)[1:] == ["#parameters 103", *lines]
    assert not any(module.training for module in model.modules())
    assert set(os.listdir()) == CONFUSION_FILES
    for phase, (logits, targets) in last.items():
        matrix = (functional.one_hot(targets, CLASSES).T.float() @ logits.softmax(1)).numpy()
        table = np.loadtxt(f"{phase} confusion matrix.csv", delimiter=",")
        np.testing.assert_allclose(table, matrix, atol=1e-5)
        with Image.open(f"{phase} confusion matrix.png") as image:
            shares = matrix / matrix.sum(1, keepdims=True).clip(1)
            np.testing.assert_allclose(np.array(image), 255 * shares, atol=1.01)


def test_the_defaults_are_filled_in_and_printed(capsys):
    p = {"use_gpu": False, "n_epochs": 0}
    scn.ClassificationTrainValidate(network(), dataset(), p)
    assert p == {
        "n_epochs": 0, "initial_lr": 0.1, "lr_decay": 0.04, "weight_decay": 1e-4, "momentum": 0.9,
        "check_point": False, "use_cuda": False, "test_reps": 1, "epoch": 1,
    }  # fmt: skip
    assert printed(capsys) == [str(p), "#parameters 103"]


def test_a_split_may_be_a_function_and_an_input_a_list():
    model = network()
    expected = copy.deepcopy(model)
    seed(1)
    plain_loop(expected, [1, 2])
    seed(1)
    data = {"train": lambda: iter(loader(10, lambda *pair: list(pair))), "val": lambda: loader(7)}
    train(model, data, n_epochs=2)
    assert_same_weights(model, expected)


def test_top_5_ranks_logits_whose_probabilities_are_all_zero(capsys):
    model = nn.Linear(CLASSES, CLASSES, bias=False).double()
    nn.init.eye_(model.weight)
    logits = 1000 * torch.arange(CLASSES, dtype=torch.float64).repeat(4, 1)
    batches = [{"input": logits, "target": torch.tensor([6, 5, 4, 2])}]
    train(model, {"train": batches, "val": batches}, n_epochs=1, initial_lr=0)
    assert printed(capsys)[2] == "1 train: top1=75.00% top5=0.00% nll:1750.00 time"


def test_a_resumed_run_continues_exactly(capsys):
    whole = network()
    interrupted = copy.deepcopy(whole)
    seed(1)
    lines, _ = plain_loop(whole, [1, 2, 3])
    seed(1)
    train(interrupted, n_epochs=1, check_point=True)
    capsys.readouterr()
    seed(2)
    resumed = network()
    train(resumed, n_epochs=3, check_point=True)
    output = printed(capsys)
    assert [output[0], *output[3:]] == ["Restarting at epoch 2 from model.pth ..", *lines[2:]]
    assert_same_weights(resumed, whole)
    assert set(os.listdir()) == CONFUSION_FILES | {"epoch.pth", "model.pth", "training_state.pth"}
    assert torch.load("epoch.pth") == 3
    torch.testing.assert_close(torch.load("model.pth"), whole.state_dict())


@pytest.mark.parametrize("has_stale_state", [False, True])
def test_sparseconvnets_two_files_resume_only_on_request(has_stale_state, capsys):
    if has_stale_state:
        train(network(), n_epochs=2, check_point=True)
    expected, model = network(), network()
    torch.save(2, "epoch.pth")
    torch.save(expected.state_dict(), "model.pth")
    capsys.readouterr()
    train(model, n_epochs=1)
    assert printed(capsys)[2].startswith("1 train")
    seed(1)
    plain_loop(expected, [3])
    seed(1)
    train(model, n_epochs=3, check_point=True)
    assert_same_weights(model, expected)
    assert "momentum starts from zero" in printed(capsys)[1]


@pytest.mark.parametrize(
    ("content", "message"), [(Fraction(2), "unsafe to load"), ("2", "number of an epoch")]
)
def test_a_bad_checkpoint_is_refused(content, message):
    torch.save(content, "epoch.pth")
    with pytest.raises(ModelFileError, match=message):
        train(network(), check_point=True)


def test_a_failed_save_leaves_the_last_checkpoint(monkeypatch):
    train(network(), n_epochs=1, check_point=True)
    before = {path: path.read_bytes() for path in Path().glob("*.pth")}
    opened = []

    def open_until_full(path, *arguments, **options):
        opened.append(path)
        if len(opened) == len(before):  # the last of the checkpoint's files
            raise OSError("No space left on device")
        return open(path, *arguments, **options)

    monkeypatch.setattr("sparselight.utils.files.open", open_until_full, raising=False)
    with pytest.raises(OSError, match="No space left"):
        train(network(), n_epochs=2, check_point=True)
    assert {path: path.read_bytes() for path in Path().glob("*.pth*")} == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (iter, "gave no batches"),
        (lambda batches: [(b["input"], b["target"]) for b in batches], "got a tuple"),
        (lambda batches: [{"input": b["input"], "target": b["target"]} for b in batches], "'idx'"),
        (lambda batches: batches + batches[:1], "each once"),
        (lambda batches: lambda: [batches.pop()], "same idx"),
        (lambda batches: [b | {"idx": b["idx"][:1]} for b in batches], "an idx for each"),
    ],
)
def test_data_that_cannot_vote_is_explained(change, message):
    data = {"train": loader(2), "val": change(list(loader(7)))}
    with pytest.raises(ValueError, match=message):
        train(network(), data, n_epochs=1, test_reps=2)


def test_the_script_does_not_notice_lightning(capfd, caplog, monkeypatch):
    train(network(), n_epochs=0)  # importing Lightning sets its own log level
    monkeypatch.setenv("SLURM_NTASKS", "4")
    caplog.set_level(logging.INFO, "pytorch_lightning")

    def global_state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        level = logging.getLogger("pytorch_lightning").level
        return handlers, level, list(warnings.filters), dict(os.environ)

    def batches_until_ctrl_c():
        yield from loader(7)
        assert signal.getsignal(signal.SIGTERM) is before[0][1]
        raise KeyboardInterrupt

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        before = global_state()
        train(network(), n_epochs=1)
        with pytest.raises(KeyboardInterrupt):
            train(network(), {"train": loader(2), "val": batches_until_ctrl_c})
        assert global_state() == before
    assert (caught, caplog.records, capfd.readouterr().err) == ([], [], "")
