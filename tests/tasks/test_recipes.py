"""Freezing, rates by name, weight decay, warm-up, and Lightning's packaged callbacks."""

import csv
import json
import math
from functools import partial

import pytest
import torch
from pytorch_lightning import Callback, Trainer
from torch.optim import SGD, lr_scheduler

import sparselight as sl
from sparselight.cli import main
from sparselight.tasks import Classification, Recipe

pytestmark = pytest.mark.slow

SPEC = [
    {"sequential": [{"linear": 4}, "batch_norm", "relu"], "name": "body"},
    {"linear": 2, "name": "head"},
]
X = sl.SparseTensor.from_dense(torch.randn(6, 3, 1, generator=torch.Generator().manual_seed(0)))
BATCH = (X, torch.tensor([0, 1] * 3))


class Rates(Callback):
    def __init__(self):
        self.seen = []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.seen.append([group["lr"] for group in optimizer.param_groups])


def fit(recipe, scheduler=None, epochs=3, decay=0.0, checkpoint=None, **options):
    """Four batches an epoch. Gives the trainer, the weights before, and each step's rates."""
    torch.manual_seed(0)
    network = sl.build_network([SPEC[0], "global_avg_pool", SPEC[1]], in_channels=3, dim=1)
    before, rates = {key: value.clone() for key, value in network.state_dict().items()}, Rates()
    task = Classification(
        network,
        optimizer=partial(SGD, lr=0.1, weight_decay=decay),
        scheduler=scheduler,
        recipe=recipe,
    )
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        callbacks=[rates],
        enable_checkpointing=False,
        **quiet,
        **options,
    )
    loader = torch.utils.data.DataLoader([BATCH] * 4, None, collate_fn=tuple)
    trainer.fit(task, loader, loader, ckpt_path=checkpoint)
    return trainer, before, rates.seen


def changed(trainer, before):
    after = trainer.lightning_module.network.state_dict()
    return {key for key in before if not torch.equal(before[key], after[key])}


@pytest.mark.parametrize("freeze", ["body", ["*", "!head"], ["body.0", "*.norm"]])
def test_what_is_frozen_keeps_its_weights_and_its_statistics(freeze):
    trainer, before, _ = fit(Recipe(freeze=freeze), decay=0.1)
    assert changed(trainer, before) == {"head.weight", "head.bias"}


def test_gradients_pass_through_a_frozen_norm():
    trainer, before, _ = fit(Recipe(freeze="*.norm"))
    assert changed(trainer, before) == {"body.0.weight", "body.0.bias", "head.weight", "head.bias"}


def test_decay_can_spare_norms_and_biases():
    def one_step(**options):
        trainer, before, _ = fit(max_steps=1, **options)
        return before, dict(trainer.lightning_module.network.named_parameters())

    before, plain = one_step(recipe=Recipe())
    _, sparing = one_step(recipe=Recipe(decay_norms_and_biases=False), decay=0.5)
    for name, value in sparing.items():
        shrunk = 0.05 * before[name] if name in ("body.0.weight", "head.weight") else 0
        torch.testing.assert_close(value, plain[name] - shrunk)


def test_rates_by_name_survive_a_schedule_with_one_peak():
    one_cycle = partial(lr_scheduler.OneCycleLR, max_lr=0.1, cycle_momentum=False)
    alone = [rate for (rate,) in fit(Recipe(), one_cycle)[2]]
    body, head = zip(
        *fit(Recipe(learning_rates={"*": 0.01, "head": 0.2}), one_cycle)[2], strict=True
    )
    assert body == pytest.approx([rate / 10 for rate in alone])
    assert head == pytest.approx([rate * 2 for rate in alone])


HALVING = partial(lr_scheduler.ExponentialLR, gamma=0.5)
COSINE = lr_scheduler.CosineAnnealingLR
SCHEDULES = {
    "warm-up alone": (Recipe(warmup_steps=2), None, [0.5] + [1] * 11),
    "by epochs": (Recipe(warmup_steps=2), HALVING, [0.5, 1, 1, 1] + [0.5] * 4 + [0.25] * 4),
    "a whole epoch": (Recipe(warmup_epochs=1), HALVING, [0.25, 0.5, 0.75] + [1] * 5 + [0.5] * 4),
    "by steps": (Recipe(warmup_steps=2, schedule_unit="step"), HALVING, [0.5, 1] + [0.5**n for n in range(10)]),
    "the rest of the run": (Recipe(warmup_steps=2), COSINE, [0.5, 1] + [(1 + math.cos(math.pi * n / 10)) / 2 for n in range(10)]),
    "a length in epochs": (Recipe(schedule_unit="epoch"), COSINE, [1] * 4 + [0.75] * 4 + [0.25] * 4),
    "a plateau": (Recipe(warmup_steps=2), partial(lr_scheduler.ReduceLROnPlateau, patience=0, factor=0.5, threshold=0.99), [0.5] + [1] * 7 + [0.5] * 4),
}  # fmt: skip


@pytest.mark.parametrize(("recipe", "scheduler", "shares"), SCHEDULES.values(), ids=SCHEDULES)
def test_each_steps_rate(recipe, scheduler, shares):
    assert [rate * 10 for (rate,) in fit(recipe, scheduler)[2]] == pytest.approx(shares)


def test_a_warm_up_counts_optimizer_steps_and_resumes():
    recipe = Recipe(warmup_epochs=1.5)
    whole = fit(recipe, HALVING, accumulate_grad_batches=2)[2]
    assert [rate * 10 for (rate,) in whole] == pytest.approx([1 / 3, 2 / 3, 1, 1, 0.5, 0.5])
    fit(recipe, HALVING, epochs=1, accumulate_grad_batches=2)[0].save_checkpoint("one.ckpt")
    assert fit(recipe, HALVING, checkpoint="one.ckpt", accumulate_grad_batches=2)[2] == whole[2:]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freeze": "bdy"}, "freeze: unknown layer 'bdy'; did you mean 'body'"),
        ({"freeze": "*"}, "leaves nothing to train"),
        ({"learning_rates": {"had": 0.1}}, "did you mean 'head'"),
        ({"learning_rates": {"head": "fast"}}, "a rate for each pattern"),
        ({"schedule_unit": "hour"}, "expected one of epoch, step"),
        ({"warmup_steps": 1, "warmup_epochs": 1}, "give one of"),
    ],
)
def test_a_wrong_recipe_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit(Recipe(**options))


def test_a_whole_recipe_from_the_command_line(train, fails, tmp_path):
    start = train("test=false", name="start")[0] / "model.safetensors"
    folder, metrics = train(
        f"model={start}",
        "freeze=[stem]",
        "recipe.learning_rates={head:0.5}",
        "recipe.warmup_steps=2",
        "task.loss=[focal,{type:dice,weight:0.5}]",
        "task.class_weights=balanced",
        "task.metrics={f1:{type:F1Score,average:macro}}",
        "callbacks=[default,weight_averaging,early_stopping]",
        "callbacks.weight_averaging.decay=0.7",
        "callbacks.early_stopping.patience=1",
        "callbacks.early_stopping.min_delta=99",
        "logger=both",
        "trainer.max_epochs=9",
        "trainer.limit_test_batches=null",
        tiny=False,
    )
    before, after = sl.load_model(start), sl.load_model(folder / "model.safetensors")
    torch.testing.assert_close(after.stem.state_dict(), before.stem.state_dict(), rtol=0, atol=1e-6)
    logged = list(csv.DictReader((folder / "metrics.csv").read_text().splitlines()))
    assert [row["epoch"] for row in logged if row["train/f1"]] == ["0", "1"]
    assert list(folder.glob("events.out*"))

    # The weights that were tested are the averaged ones that the model file holds.
    best = torch.load(folder / "checkpoints/best.ckpt")
    assert not torch.equal(best["current_model_state"]["network.head.weight"], after.head.weight)
    assert main(["evaluate", f"model={folder}/model.safetensors", "output=scored"]) == 0
    scored = json.loads((tmp_path / "scored/metrics.json").read_text())
    assert scored == pytest.approx(
        {k: v for k, v in metrics.items() if k.startswith("test/")}, rel=1e-4
    )
    assert {"test/f1", "test/objective/dice"} <= scored.keys()
    assert "freeze or recipe is another" in fails("train", f"resume={folder}", "freeze=[head]")


def test_a_recipe_resumes_exactly_with_averaged_weights(train, shell):
    recipe = ["freeze=[stem]", "recipe.warmup_steps=4", "recipe.decay_norms_and_biases=false"]
    recipe += ["callbacks=[default,weight_averaging]", "logger=csv", "test=false"]
    whole, _ = train(*recipe, name="whole")
    shell(
        *recipe,
        "+callbacks.fault.kind=SIGTERM",
        "+callbacks.fault.step=4",
        "+callbacks.fault.once=once",
        "hydra.run.dir=cut",
        status=143,
    )
    assert main(["train", "resume=cut"]) == 0
    ours, theirs = (torch.load(f"{run}/checkpoints/last.ckpt") for run in ("cut", whole))
    for key in ("state_dict", "current_model_state"):
        torch.testing.assert_close(ours[key], theirs[key], rtol=0, atol=0)


def test_a_users_task_gets_the_arguments_that_it_names(train, tmp_path):
    (tmp_path / "own_task.py").write_text(
        """
from sparselight.tasks import Classification

class Own(Classification):
    name = "own"

    def __init__(self, network, extra, **options):
        super().__init__(network, **options)
        assert extra.args == ("${text}",)
"""
    )
    extra = r"+task.extra={_target_:builtins.ValueError,_args_:['\${text}']}"
    folder, metrics = train("task._target_=own_task.Own", extra)
    assert "val/accuracy" in metrics
    assert sl.Predictor(folder / "model.safetensors").classes == list("0123456789")


def test_a_misspelt_key_is_unknown_also_when_it_is_null(fails, tiles):
    line = fails("train", "experiment=scans", f"data.path={tiles}", "+data.crop_sise=null")
    assert "unknown key 'data.crop_sise'; did you mean 'data.crop_size'?" in line
