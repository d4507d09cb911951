"""The base of every task: a network, the way that it is optimised, and scores for each epoch."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import torch
from torch import Tensor, distributed, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from sparselight.datamodules import Target, TargetBatch
from sparselight.datamodules.batching.batches import vectors_from_grid
from sparselight.datamodules.lightning import kind_of
from sparselight.datamodules.sources.folder_structure import SPLITS
from sparselight.ops import SparseTensor

from ..models import checkpoints
from ..models.description import encoding_of, other_input, with_samples_of
from ..models.upgrade import upgrade_description
from ..prediction.decoders import DECODERS, Decoder
from ..prediction.heads import Decoders
from ..prediction.margins import fit_tiles
from ..prediction.outputs import Views
from ..recipe import Recipe, RunLength, forget_length, make_schedule, warm_up
from ..utils import nested
from ..utils.containers import plain_spec
from ..utils.errors import ConfigError, DataError, warn
from ..utils.lightning_bases import LightningModule
from ..utils.registry import F, users_arguments
from .data_view import DataView
from .loading import load_task
from .registry import TASKS
from .restoring import bound, record_training
from .scores import COMPUTED, Sums, pop_sources, source_scores

# LightningCLI reads from these how many arguments to leave open.
MakeOptimizer: TypeAlias = Callable[[Iterable[Any]], Optimizer]
MakeScheduler: TypeAlias = Callable[[Optimizer], LRScheduler]

_DECODER_KEY, _HEADS_KEY = "output_decoder", "head_decoders"  # in a checkpoint


def register_task(name: str) -> Callable[[F], F]:
    """Name a subclass of `Task`, so that `evaluate` can score its models with it.

    The model file records the constructor's own arguments, which must be plain values and be kept
    as attributes of the same names.

    Args:
        name: what model files call it.
    """

    def register(task: F) -> F:
        TASKS.register(name)(task)
        setattr(task, "name", name)  # noqa: B010
        return task

    return register


class Task(LightningModule):
    """Trains a network. A subclass defines `step`, or starts from `Supervised`, which has one.

    Args:
        network: any module.
        optimizer: makes the optimizer from the parameters, as `partial(torch.optim.SGD, lr=0.1)`
            does.
        scheduler: makes the scheduler from the optimizer. If it takes the length of training and
            is not given one, it gets the run's.
        classes: the names of the classes. By default the datamodule's.
        recipe: freezing, rates by name, weight decay and warm-up; or a mapping of its arguments.

    Attributes:
        headline: the scores that the progress bar, TensorBoard's table and reports show.
        output_decoder: turns outputs into predictions, here and in a `Predictor`. None if the
            task predicts nothing.
        heads: the tasks that score the network's further heads, by their names.
        input_encoding: how its training data was prepared, once it has been fitted or loaded.
    """

    name: ClassVar[str | None] = None  # `register_task` sets it
    headline: ClassVar[Sequence[str]] = ("loss",)

    def __init__(
        self,
        network: nn.Module,
        optimizer: MakeOptimizer = torch.optim.AdamW,
        scheduler: MakeScheduler | None = None,
        *,
        classes: Sequence[str] | None = None,
        recipe: Recipe | Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.make_optimizer = bound(optimizer)
        self.make_scheduler = bound(scheduler) or None  # `scheduler=none` is an empty config
        self.classes = None if classes is None else list(classes)
        self.sums = {split: Sums() for split in SPLITS}
        self.output_decoder: Decoder | None = None
        self.heads: Any = nn.ModuleDict()
        self.input_encoding: dict[str, Any] | None = None
        self._is_adapted = False
        self._warmup_steps = 0
        recipe = plain_spec(recipe) or {}
        self.use_recipe(Recipe(**recipe) if isinstance(recipe, Mapping) else recipe)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: Any,
        map_location: Any = None,
        *,
        trust: bool = False,
        **arguments: Any,
    ) -> Any:
        """Make a task again from its checkpoint, with its network, settings and optimizer.

        `Task.load_from_checkpoint` gives whichever task was saved. A loss or an optimizer that is
        code of your own is needed again only to score or to train, as `loss=` or `optimizer=`.

        Args:
            checkpoint_path: a path, a URL or an open file.
            map_location: the device to put the task on. By default the CPU.
            trust: let the checkpoint import the modules that it names.
            arguments: Lightning's `strict` and `weights_only`, and any of the constructor's, which
                win over the saved ones. A network that did not come from `build_network` needs
                `network=`.
        """
        by_lightning = super().load_from_checkpoint
        return load_task(cls, checkpoint_path, map_location, trust, arguments, by_lightning)

    # What a subclass defines.

    def step(self, batch: Any, sums: Sums) -> dict[str, Tensor]:
        """Score a batch of any split. Returns its `loss`, and whatever callbacks may want.

        Args:
            batch: from the data, on the task's device.
            sums: where to add the batch's `count`, and its sum of each score.
        """
        raise NotImplementedError

    @classmethod
    def output_names(cls, data: DataView, arguments: Mapping[str, Any]) -> list[str] | None:
        """A name for each output of the network, whose number its spec reads as `$num_classes`.

        Args:
            data: the run's.
            arguments: the task's config.
        """
        return data.classes

    @classmethod
    def head_outputs(cls, data: DataView, arguments: Mapping[str, Any]) -> dict[str, list[str]]:
        """For each further head, a name for each of its outputs.

        Args:
            data: the run's.
            arguments: the task's config.
        """
        return {}

    def adapt_to(self, data: DataView) -> None:
        """Find what only the training data can tell, such as the scale of a target.

        Args:
            data: the run's. This is called once, before training.
        """

    def learns_from(self, targets: Mapping[str, Target]) -> bool:
        """Whether these targets count. A split in which none do is an error before training.

        Args:
            targets: of a sample or a batch.
        """
        return True

    def settings(self) -> dict[str, Any]:
        """The arguments that decide the scores, as plain values for a saved model."""
        return users_arguments(self)

    def scores(self, totals: dict[str, Tensor]) -> dict[str, Tensor]:
        """What is logged at an epoch's end. With nothing counted it is NaN, and not a perfect 0.

        It is called again for each source of a mix. There, a total that `step` has added for the
        whole batch is NaN, and what follows from it is not logged.

        Args:
            totals: the epoch's sums over all ranks, with its metrics' results.
        """
        count = totals.pop("count")
        scores: dict[str, Tensor] = {}
        for name, total in totals.items():
            if name.startswith(COMPUTED):
                scores |= self._named_results(name.removeprefix(COMPUTED), total)
            else:
                scores[name] = total / count
        return scores

    # What a subclass or a run may call.

    def mean_over_ranks(self, total: Tensor, count: Tensor) -> Tensor:
        """A loss whose gradient, once DDP has averaged it, is that of the whole global batch.

        Args:
            total, count: this rank's sum, and what it is a sum over.
        """
        count = count.detach().to(torch.float32, copy=True)
        if self.training and distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(count)
            count /= distributed.get_world_size()
        return total / count.masked_fill_(count <= 0, 1)

    def pop_scores(self, sums: Sums) -> dict[str, Tensor]:
        """Give the `scores` of what was added up, and those of a mix's sources as `SOURCE/SCORE`.

        Args:
            sums: a split's, which start afresh.
        """
        totals = sums.pop_totals()
        sources = pop_sources(totals)
        scores = self.scores(totals) if totals else {}
        for source, own in sources.items():
            if own.get("count", 1) > 0:  # the split may have nothing of it
                scores |= source_scores(source, self.scores(own), scores)
        return scores

    def use_recipe(self, recipe: Recipe) -> None:
        """Freeze what it names, and follow it in `configure_optimizers`.

        Args:
            recipe: as for the constructor.
        """
        self._recipe = recipe
        self._frozen_norms = recipe.apply_freeze(self.network)
        for norm in self._frozen_norms:
            norm.eval()

    def adapt_once(self, data: DataView) -> None:
        """Call `adapt_to`, also for each further head, unless that is done.

        Args:
            data: the run's.
        """
        if not self._is_adapted:
            self.adapt_to(data)
            self._is_adapted = True
        for head in self.heads.values():
            head.adapt_once(data)

    def saved_description(self) -> dict[str, Any]:
        """What a checkpoint or a model file says about the task."""
        # A subclass that is not registered predicts as the nearest base that is, and is not scored.
        names = filter(None, map(TASKS.name_of, type(self).__mro__))
        return {
            "task": next(names, None),
            "unregistered_task": None if TASKS.name_of(type(self)) else type(self).__name__,
            "task_settings": self.settings(),
            "decoder": self.saved_decoder(),
            "heads": self.saved_heads(),
            "encoding": self.input_encoding,
            "training": record_training(self.make_optimizer, self.make_scheduler, self._recipe),
        }

    def loss_parameters(self) -> list[nn.Parameter]:
        """The parameters that serve training alone, and so stay out of a model file."""
        return [parameter for head in self.heads.values() for parameter in head.loss_parameters()]

    def decoders(self) -> Decoders:
        """Those of all its heads."""
        others = {name: head.decoders().main for name, head in self.heads.items()}
        return Decoders(self.output_decoder, others)

    def saved_decoder(self) -> dict[str, Any] | None:
        """The decoder as plain values for a saved model."""
        if self.output_decoder is None:
            return None
        described = DECODERS.describe(self.output_decoder)
        if described is None:
            name = type(self.output_decoder).__name__
            raise ConfigError(f"{name} needs @register_decoder, so that a model file can name it")
        return described

    def saved_heads(self) -> dict[str, Any] | None:
        """The decoders of the further heads as plain values; None if there are none."""
        return {name: head.saved_decoder() for name, head in self.heads.items()} or None

    # Lightning's hooks.

    def forward(self, inputs: Any) -> Any:
        return self.network(inputs)

    def train(self, mode: bool = True) -> Any:
        super().train(mode)
        for norm in self._frozen_norms:
            norm.eval()
        return self

    def setup(self, stage: str) -> None:
        if (datamodule := self._datamodule) is None:
            return
        # Lightning says this of every module that moves its own batches.
        warnings.filterwarnings("ignore", ".*`transfer_batch_to_device` in `LightningModule`")
        data = DataView(datamodule)
        self._take_classes(data.classes)
        fit_tiles(kind_of(datamodule), self.network)
        if stage != "fit":
            self._refuse_other_input(self.input_encoding)
            return
        if changes := other_input(self.input_encoding, datamodule):
            warn(f"The task was trained on other input: {changes}")
        self.adapt_once(data)
        self.input_encoding = with_samples_of(encoding_of(datamodule), self.input_encoding)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        loss = self.step(batch, self.sums["train"])["loss"]
        self.log("train/batch_loss", loss, batch_size=1)
        return loss

    def validation_step(self, batch: Any, batch_idx: int) -> dict[str, Tensor]:
        return self.step(batch, self.sums["val"])

    def test_step(self, batch: Any, batch_idx: int) -> dict[str, Tensor]:
        return self.step(batch, self.sums["test"])

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Any:
        """Give a batch's `labels` and `probabilities`, or its `values`, by those names.

        A task that has no decoder gives the network's output.
        """
        if isinstance(batch, SparseTensor | Tensor):  # it has no targets, and its sites are points
            rows = len(batch.coords if isinstance(batch, SparseTensor) else batch)
            batch = TargetBatch(batch, {}, torch.arange(rows, device=self.device))
        decoders, (inputs, targets, inverse) = self.decoders(), TargetBatch.of(batch)
        if decoders.main is None:
            return self(inputs)
        views = Views(inputs, inverse, vectors_from_grid(targets))
        return decoders.decode(decoders.mean_outputs(self, views))

    def on_train_epoch_end(self) -> None:
        self._log_scores("train")

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        dtype: Any = self.dtype  # under a true precision, Lightning converts plain tensors only
        moved = nested.cast(batch, dtype, device, non_blocking=True)
        return nested.map_leaves(lambda x: x.to(device) if isinstance(x, Target) else x, moved)

    def configure_optimizers(self) -> Any:
        recipe = self._recipe
        optimizer = self.make_optimizer(recipe.parameter_groups(self))
        if self.make_scheduler is None and not (recipe.warmup_steps or recipe.warmup_epochs):
            return optimizer
        length = self._run_length()
        settings: dict[str, Any] = {"optimizer": optimizer}
        if self.make_scheduler is not None:
            schedule = make_schedule(self.make_scheduler, optimizer, recipe.schedule_unit, length)
            settings["lr_scheduler"] = schedule
        self._warmup_steps = length.warmup
        if length.warmup:
            warm_up(optimizer, 0, length.warmup)
        return settings

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if not self._is_warming_up():
            super().lr_scheduler_step(scheduler, metric)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._is_warming_up():
            warm_up(self.trainer.optimizers[0], self.global_step, self._warmup_steps)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if checkpoints.KEY not in checkpoint:
            checkpoint[checkpoints.KEY] = checkpoints.note_on(self, self._datamodule)
        checkpoint[_DECODER_KEY] = self.saved_decoder()
        checkpoint[_HEADS_KEY] = self.saved_heads()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        encoding = upgrade_description(dict(checkpoint.get(checkpoints.KEY, {}))).get("encoding")
        self._refuse_other_input(encoding)
        is_resuming = self._trainer is not None and self.trainer.state.fn == "fit"
        own = self.input_encoding
        self.input_encoding = with_samples_of(own, encoding) if is_resuming else encoding or own
        # The weights go with the scale that they were trained to, whatever the data is now.
        if checkpoint.get(_DECODER_KEY):
            self.output_decoder = DECODERS.build(checkpoint[_DECODER_KEY])
        for name, saved in (checkpoint.get(_HEADS_KEY) or {}).items():
            if saved and name in self.heads:
                self.heads[name].output_decoder = DECODERS.build(saved)
        # A resumed run may be given more epochs, and its schedule must then stretch.
        for state in checkpoint.get("lr_schedulers", ()):
            forget_length(state)

    @property
    def _datamodule(self) -> Any:
        return getattr(self._trainer, "datamodule", None)

    def _take_classes(self, found: list[str] | None) -> None:
        """Take the data's classes, and refuse data that gives the task's own other numbers."""
        own = self.classes = self.classes or found
        for number, name in enumerate(found or ()):
            if own and name in own and own.index(name) != number:
                raise DataError(
                    f"the class {name!r} is number {own.index(name)} for the task and {number} in "
                    "the data; make the data with classes=task.classes"
                )

    def _refuse_other_input(self, encoding: Any) -> None:
        if changes := other_input(encoding, self._datamodule):
            raise DataError(
                f"the task was trained on other input: {changes}. Make the data with those "
                "settings, or use sparselight.Predictor(task), which prepares its own input"
            )

    def _is_warming_up(self) -> bool:
        return self._warmup_steps > 0 and self.global_step <= self._warmup_steps

    def _run_length(self) -> RunLength:
        trainer, recipe = self.trainer, self._recipe
        total, epoch = trainer.estimated_stepping_batches, math.inf
        if recipe.warmup_epochs or recipe.schedule_unit:
            trainer.fit_loop.setup_data()
            epoch = -(-trainer.num_training_batches // trainer.accumulate_grad_batches)
        warmup = math.ceil(recipe.warmup_epochs * epoch) if recipe.warmup_epochs else 0
        return RunLength(total, epoch, recipe.warmup_steps or warmup)

    def _named_results(self, name: str, result: Any) -> dict[str, Tensor]:
        """A result for each class is logged as `name/CLASS`, and their mean as `name`."""
        names = self.classes or range(result.numel() if isinstance(result, Tensor) else 0)
        if isinstance(result, Tensor) and result.numel() == 1:
            return {name: result.reshape(())}
        if not isinstance(result, Tensor) or result.shape != (max(len(names), 2),):
            raise ConfigError(f"the metric {name} must give a number, or one for each class")
        pairs = zip(names, result, strict=False)
        each = {f"{name}/{part}": value for part, value in pairs if not value.isnan()}
        return {name: result.float().nanmean()} | each

    def _log_scores(self, split: str) -> None:
        for name, value in self.pop_scores(self.sums[split]).items():
            shown = split == "val" and name in self.headline
            self.log(f"{split}/{name}", value.float(), prog_bar=shown)
