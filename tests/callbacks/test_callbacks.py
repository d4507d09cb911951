"""Each callback in a user's own LightningModule and Trainer."""

import csv
import errno
import functools
import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.plugins import MixedPrecision
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.functional import classification as oracle

import sparselight as sl
from helpers import sparse
from pretending import CUDA, pretend_gpu
from sparselight.callbacks import (
    Confusion,
    NoiseSampling,
    NonFiniteError,
    NonFiniteGuard,
    Sanitation,
)
from sparselight.callbacks import confusion_report as report
from sparselight.utils.pictures import frame, render

pytestmark = pytest.mark.filterwarnings("ignore")


class Theirs(LightningModule):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, index):
        return functional.cross_entropy(self(batch[0]), batch[1], ignore_index=-1)

    def validation_step(self, batch, index):
        return {"logits": self(batch[0]), "targets": batch[1]}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Painter(Theirs):
    latent_shape = (4,)

    def generate(self, noise):
        self.seen = [*getattr(self, "seen", []), noise]
        return self.net(noise).view(-1, 1, 2, 2) + torch.rand(())


def network():
    return sl.build_network(
        [{"linear": 4}, "batch_norm", "dropout", {"linear": 4}], in_channels=4, dim=1
    )


def loader(inputs=None, targets=None):
    inputs = torch.eye(4).repeat(3, 1) if inputs is None else inputs
    return DataLoader(TensorDataset(inputs, inputs.argmax(1) if targets is None else targets), 6)


@pytest.fixture
def trainer(tmp_path):
    def make(*callbacks, **options):
        logger = TensorBoardLogger(tmp_path, "", "")
        defaults = {"max_epochs": 2, "enable_progress_bar": False, "enable_model_summary": False}
        return Trainer(
            accelerator="cpu", logger=logger, callbacks=list(callbacks), **(defaults | options)
        )

    return make


def table(path):
    return list(csv.reader(path.read_text().splitlines()))[1:]


def test_confusion_matches_torchmetrics(trainer, tmp_path):
    logits, targets = torch.randn(40, 4), torch.randint(-1, 4, (40,))
    names = ["=1+1", "$x^{2$", "a,b", "é"]
    (scores,) = trainer(Confusion(names)).validate(
        Theirs(torch.nn.Identity()), loader(logits, targets), verbose=False
    )
    expected = oracle.multiclass_confusion_matrix(logits, targets, 4, ignore_index=-1)
    rows = table(tmp_path / "confusion/val.csv")
    assert [row[0] for row in rows] == ["'=1+1", *names[1:]]
    assert [list(map(int, row[1:])) for row in rows] == expected.tolist()
    per_class = np.array([row[1:4] for row in table(tmp_path / "confusion/val_classes.csv")], float)
    for column, metric in enumerate(
        [oracle.multiclass_precision, oracle.multiclass_recall, oracle.multiclass_f1_score]
    ):
        np.testing.assert_allclose(
            per_class[:, column], metric(logits, targets, 4, None, ignore_index=-1), atol=1e-5
        )
    assert scores["val/macro_f1"] == pytest.approx(per_class[:, 2].mean(), abs=1e-5)
    soft = [logits[targets == row].softmax(1).sum(0) for row in range(4)]
    np.testing.assert_allclose(
        np.array([row[1:] for row in table(tmp_path / "confusion/val_soft.csv")], float),
        soft,
        atol=1e-4,
    )
    assert (
        int(table(tmp_path / "confusion/val_pairs.csv")[0][2]) == expected.fill_diagonal_(0).max()
    )
    assert set(EventAccumulator(str(tmp_path)).Reload().Tags()["images"]) == {
        "val/confusion",
        "val/soft_confusion",
        "val/predictions",
    }


def test_perfect_predictions_with_an_absent_class(trainer):
    (scores,) = trainer(Confusion()).validate(
        Theirs(torch.nn.Identity()), loader(torch.eye(4)[:3]), verbose=False
    )
    assert scores["val/macro_f1"] == 1


def test_the_soft_matrix_has_names_and_shares_even_with_an_absent_class():
    counts, soft = torch.tensor([[4, 0], [0, 0]]), torch.tensor([[3.0, 1], [0, 0]])
    (axes,) = report.draw_matrix(counts, ["oak", "$ash$"], soft).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["oak", "$ash$"]
    assert [text.get_text() for text in axes.texts] == ["75", "25"]
    assert axes.images[0].get_array().tolist() == [[0.75, 0.25], [0, 0]]


def test_thousands_of_classes_give_a_readable_figure():
    matrix = torch.eye(3755, dtype=torch.int64)
    matrix[3000, 17] = 9
    labels = report.draw_matrix(matrix, list(map(str, range(3755)))).axes[0].get_yticklabels()
    assert len(labels) == 30
    assert {"3000", "17"} <= {label.get_text() for label in labels}


@pytest.mark.parametrize("kind", [Theirs, Painter])
def test_noise_sampling_does_not_change_training(trainer, tmp_path, kind):
    states = []
    for callbacks in ([], [NoiseSampling()]):
        torch.manual_seed(0)
        module = kind(network())
        trainer(*callbacks).fit(module, loader(), loader())
        states.append(module.state_dict())
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert EventAccumulator(str(tmp_path)).Reload().Tags()["images"] == [
        "noise/samples" if kind is Painter else "noise/accuracy"
    ]


@pytest.mark.parametrize("fixed", [True, False])
def test_latent_noise_is_fixed_or_fresh_and_ends_with_a_path(trainer, fixed):
    module = Painter(network())
    trainer(NoiseSampling(count=50, distribution="uniform", fixed=fixed)).fit(module, loader())
    first, second = module.seen
    assert torch.equal(first, second) == fixed
    assert 0.9 < first.abs().max() <= 1
    assert torch.equal(first[[50, 57]], first[:2])


def test_accuracy_falls_with_noise(trainer):
    callback = NoiseSampling(levels=[0, 100], batches=99)
    (scores,) = trainer(callback).validate(
        Theirs(torch.nn.Identity()), loader(torch.eye(4).repeat(50, 1)), verbose=False
    )
    assert scores == {
        "noise/accuracy_at_0": 1,
        "noise/accuracy_at_100": pytest.approx(0.25, abs=0.1),
    }


def test_a_compiled_model_with_config_objects_saves_clean_files_and_resumes(trainer, tmp_path):
    def module():
        theirs = Theirs(torch.compile(network(), backend="eager"))
        theirs.save_hyperparameters(
            {
                "config": OmegaConf.create({"a": [1]}),
                "rate": np.float32(0.5),
                "make": functools.partial(int),
            },
            logger=False,
        )
        return theirs

    live, first = module(), trainer(Sanitation())
    first.fit(live, loader())
    path = first.checkpoint_callback.best_model_path
    checkpoint = torch.load(path, weights_only=True)
    assert checkpoint["hyper_parameters"] == {
        "config": {"a": [1]},
        "rate": 0.5,
        "make": "<partial>",
    }
    Theirs(network()).load_state_dict(checkpoint["state_dict"])
    x = torch.randn(3, 4)
    assert torch.equal(sl.load_model(tmp_path / "model.safetensors")(x), live.eval()(x))
    assert str(tmp_path).encode() not in (tmp_path / "model.safetensors").read_bytes()
    resumed = trainer(Sanitation(), max_epochs=3)
    resumed.fit(module(), loader(), ckpt_path=path, weights_only=True)
    assert resumed.global_step == 6


def test_tied_weights_stay_tied_and_the_live_model_is_untouched(trainer, tmp_path):
    def layers():
        return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))

    live = Theirs(layers())
    live.net[1].weight = live.net[0].weight
    trainer(Sanitation(half=True), enable_checkpointing=False).fit(live, loader())
    loaded = sl.load_model(tmp_path / "model.safetensors", into=Theirs(layers()))
    assert loaded.net[0].weight is loaded.net[1].weight
    assert torch.equal(loaded.net[0].weight, live.net[0].weight.half().float())
    assert not torch.equal(loaded.net[0].weight, live.net[0].weight)


def test_weights_that_overflow_float16_are_saved_as_they_are(trainer, tmp_path):
    live = Theirs(torch.nn.Linear(4, 4))
    live.register_buffer("large", torch.tensor(1e6))
    trainer(Sanitation(half=True), enable_checkpointing=False).fit(live, loader())
    assert load_file(tmp_path / "model.safetensors")["large"] == 1e6


@pytest.mark.parametrize("trouble", ["nan", "full disk"])
def test_good_files_survive(trainer, tmp_path, monkeypatch, trouble):
    module, fitted = Theirs(network()), trainer(Sanitation())
    fitted.fit(module, loader())
    path = fitted.checkpoint_callback.best_model_path

    def contents():
        return {
            p: p.read_bytes()
            for p in [tmp_path / "model.safetensors", *(tmp_path / "checkpoints").iterdir()]
        }

    before = contents()
    module.net[0].weight.data.fill_(torch.nan if trouble == "nan" else 1)
    if trouble == "nan":
        with pytest.warns(UserWarning, match="net.0.weight is not finite"):
            fitted.save_checkpoint(path)
    else:

        def full(_):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match="cannot write .*No space left.*intact"):
            fitted.save_checkpoint(path)
    assert contents() == before


def test_the_guard_names_the_first_layer(trainer):
    module = Theirs(network())
    module.net[1].norm.bias.data[0] = torch.inf
    with pytest.raises(
        NonFiniteError, match=r"the loss is nan at epoch 0, step 0, first in the output of net\.1\."
    ):
        trainer(NonFiniteGuard()).fit(module, loader())

    module = Theirs(network())
    module.net[1].register_full_backward_pre_hook(lambda _, grads: (grads[0] * torch.inf,))
    with pytest.raises(NonFiniteError, match=r"a gradient is not finite.*first in net\.1\.norm"):
        trainer(NonFiniteGuard()).fit(module, loader())
    assert all(parameter.isfinite().all() for parameter in module.parameters())


@pytest.mark.parametrize("way", ["accumulating", "scaler", "manual"])
def test_the_guard_stops_at_the_batch_whose_loss_is_not_finite(trainer, way):
    class Manual(Theirs):
        def training_step(self, batch, index):
            loss = super().training_step(batch, index)
            if loss.requires_grad:
                self.manual_backward(loss)
                self.optimizers(use_pl_optimizer=False).step()

    module = (Manual if way == "manual" else Theirs)(network())
    module.automatic_optimization = way != "manual"
    options = {"accumulate_grad_batches": 2} if way == "accumulating" else {}
    if way == "scaler":
        options["plugins"] = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    inputs = torch.eye(4).repeat(3, 1)
    inputs[0] = torch.nan  # a replay of the second batch would find nothing
    before = [parameter.clone() for parameter in module.parameters()]
    with pytest.raises(NonFiniteError, match="loss is nan at epoch 0, step 0, first in the input"):
        trainer(NonFiniteGuard(), **options).fit(module, loader(inputs))
    assert all(map(torch.equal, module.parameters(), before))


def test_the_guard_waits_once_and_replays_with_the_gpus_random_state(monkeypatch):
    guard, module, events = NonFiniteGuard(), Theirs(network()), []
    fake_trainer = SimpleNamespace(
        precision_plugin=None, world_size=1, current_epoch=0, global_step=0
    )
    monkeypatch.setattr(Theirs, "device", CUDA)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: f"state of {device}")
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda *arguments: events.append(arguments))
    batch = next(iter(loader()))

    def step(factor):
        guard.on_train_batch_start(fake_trainer, module, batch, 0)
        loss = module.training_step(batch, 0) * factor
        guard.on_before_backward(fake_trainer, module, loss)
        loss.backward()
        guard.on_before_optimizer_step(fake_trainer, module, module.configure_optimizers())
        guard.on_train_batch_end(fake_trainer, module, loss, batch, 0)

    with pretend_gpu().running() as counts:
        step(1)
    assert counts.synchronisations.total() == 1
    step(1e25)  # only the norm overflows
    with pytest.raises(NonFiniteError, match="the loss is inf"):
        step(torch.inf)
    assert events == [("state of cuda:0", CUDA)]


def test_pictures():
    grey = torch.zeros(1, 4, 5)
    framed = frame(grey, (1, 0, 0))
    assert (framed.sum((1, 2)).tolist(), grey.sum()) == ([14, 0, 0], 0)
    picture = render(sparse([[0, 0, 2]], [1], 3, batch_size=2))
    assert picture[0, :, :32, 64:].all()
    assert picture.sum() == 3 * 32 * 32
    for dim in (1, 3, 4):
        assert render(sparse([[0] + [-1] * dim, [1] + [5] * dim], [1, 2])).flatten(1).any(1).all()
