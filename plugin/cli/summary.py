"""usage: sparselight summary [OVERRIDES]

Runs the network of `sparselight train OVERRIDES` on one training batch, and prints each layer's
parameters and, per sample, its active sites and its multiply-adds beside those of a dense layer.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import nn

from ..nn import BatchNorm
from ..profiling import count_costs
from ..profiling.costs import Costs
from ..runs.cluster.ranks import Cluster
from ..runs.hydra_adapter import Command, Composed
from ..runs.job_config import config_of
from ..runs.keys import suggesting_keys
from ..runs.parts import example_inputs, make_data, make_network, output_names
from ..tasks import DataView
from ..utils.errors import checking
from ..utils.project import import_user_code
from ..utils.table import format_table


def run(arguments: Sequence[str]) -> int:
    command = Command.parse(arguments)
    with Composed(command, command.overrides).job() as job:
        config = config_of(command, job)
    import_user_code(config.imports, config.project)
    torch.manual_seed(config.seed)
    with suggesting_keys(config):
        data = DataView(make_data(config, Cluster()))
    network = make_network(config, data, output_names(config, data)).eval()
    inputs = example_inputs(data)
    samples = len(inputs) if isinstance(inputs, torch.Tensor) else inputs.batch_size
    with checking("network"), torch.no_grad(), count_costs() as costs:
        network(inputs)
    header = ("layer", "type", "channels", "parameters", "sites", "multiply-adds", "if dense")
    print(format_table([header, *_rows(network, costs, samples)], 2))
    dense = _dense_total(costs)
    share = f": {costs.multiply_adds / dense:.1%} of the dense multiply-adds" if dense else ""
    print(f"\nPer sample, on a batch of {samples}{share}.")
    return 0


def _dense_total(costs: Costs) -> int:
    """0 if some layer's is unknown."""
    is_known = all(cost.dense_multiply_adds for cost in costs.layers.values() if cost.multiply_adds)
    return costs.dense_multiply_adds if is_known else 0


def _rows(network: nn.Module, costs: Costs, samples: int) -> Iterator[tuple[str, ...]]:
    def per_sample(*counts: int) -> list[str]:
        return [f"{count / samples:,.0f}" if count else "" for count in counts]

    layers = dict(network.named_modules())
    for name, cost in costs.layers.items():
        layer = layers.get(name)
        if layer is None or not cost.channels:
            continue
        is_leaf = isinstance(layer, BatchNorm) or not list(layer.children())  # a norm's holds state
        if is_leaf or cost.multiply_adds:
            counts = per_sample(cost.sites, cost.multiply_adds, cost.dense_multiply_adds)
            parameters = _parameters(layer, recurse=is_leaf)
            yield name, type(layer).__name__, str(cost.channels), parameters, *counts
    totals = per_sample(0, costs.multiply_adds, _dense_total(costs))
    yield "total", "", "", _parameters(network), *totals


def _parameters(layer: nn.Module, recurse: bool = True) -> str:
    count = sum(parameter.numel() for parameter in layer.parameters(recurse))
    return f"{count:,}" if count else ""
