"""The decoders of all of a model's heads, and how their results stand side by side."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from sparselight.datamodules.core.samples import Array

from ..nn.heads import MAIN
from .decoders import DECODERS, ClassDecoder, Decoder, Prediction, head_key, mean_of_votes
from .outputs import Views, by_head

Columns = dict[str, Array]


@dataclass(frozen=True)
class Decoders:
    """Decodes every head of a model.

    Attributes:
        main: that of the task itself. None for a model that predicts nothing, such as a VAE.
        others: those of the further heads by name. None for one that is not predicted.
        main_name: what the network calls the task's own head, if the task says.
    """

    main: Decoder | None
    others: Mapping[str, Decoder | None] = field(default_factory=dict)
    main_name: str | None = None

    @staticmethod
    def of_model(description: Mapping[str, Any], labels_points: bool, trust: bool) -> "Decoders":
        """Build those that a model's file describes.

        The model of a plain LightningModule names only its classes. Whether those are for points
        is then for its data to say, by `labels_points`.
        """
        main = description["decoder"] and DECODERS.build(description["decoder"], trust)
        if not main and description["task"] != "vae" and description["classes"]:
            per_point = labels_points or description["task"] == "segmentation"
            main = ClassDecoder(description["classes"], per_point)
        saved = (description["heads"] or {}).items()
        others = {name: decoder and DECODERS.build(decoder, trust) for name, decoder in saved}
        return Decoders(main or None, others, (description["task_settings"] or {}).get("head"))

    @property
    def each(self) -> dict[str, Decoder]:
        """The heads that are predicted, with the task's own as `MAIN`."""
        return {name: own for name, own in {MAIN: self.main, **self.others}.items() if own}

    def of_key(self, key: str) -> Decoder:
        """The decoder that gave the array with this key in a `Prediction`."""
        return self.others.get(key.partition("/")[0] if "/" in key else "") or self.each[MAIN]

    def by_head(self, output: Any) -> dict[str, Any]:
        """Name a network's outputs as `each` names their decoders."""
        return by_head(output, self.others, self.main_name)

    def mean_outputs(self, network: Callable[[Any], Any], views: Views) -> dict[str, Tensor]:
        """Run the network on each view, and give each head's rows, averaged over the views."""
        votes = [self.by_head(network(x)) for x in views.inputs]
        return {
            head: mean_of_votes(
                views.rows([own[head] for own in votes], decoder.per_point, decoder)
            )
            for head, decoder in self.each.items()
        }

    def mapped(self, change: Callable[[str, Decoder], Decoder | None]) -> "Decoders":
        """Replace each decoder, which `change` gets with the name of its head."""
        others = {name: own and change(name, own) for name, own in self.others.items()}
        return replace(self, main=self.main and change(MAIN, self.main), others=others)

    def decode(self, outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Decode each head's rows, under the keys of a `Prediction`."""
        return {
            head_key(name, key): rows
            for name, decoder in self.each.items()
            for key, rows in decoder.decode(outputs[name]).items()
        }

    def table_columns(self, prediction: Prediction) -> Columns:
        return self._joined(prediction, lambda decoder, own: decoder.table_columns(own))

    def point_fields(self, prediction: Prediction) -> Columns:
        return self._joined(prediction, lambda decoder, own: decoder.point_fields(own))

    def _joined(
        self, prediction: Prediction, columns_of: Callable[[Decoder, Prediction], Columns]
    ) -> Columns:
        """Join the heads' columns. A further head's name goes before those that would mislead."""
        joined: Columns = {}
        for name, decoder in self.each.items():
            columns = columns_of(decoder, prediction.of_head(name))
            is_unclear = isinstance(decoder, ClassDecoder) or bool(columns.keys() & joined.keys())
            prefix = f"{name}_" if name != MAIN and is_unclear else ""
            joined |= {prefix + key: column for key, column in columns.items()}
        return joined
