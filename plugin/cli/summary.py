"""usage: sparselight summary [OVERRIDES]

Prints the layers of the network that `sparselight train OVERRIDES` would train.
"""

from collections.abc import Sequence

from sparselight.configs import compose

from ..runs.assemble import checking, make_data, make_network
from ..utils.table import format_table


def run(arguments: Sequence[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(__doc__)
        return 0
    with checking("config"):
        config = compose(*arguments)
    network = make_network(config, make_data(config))
    rows = [("layer", "type", "parameters")]
    for name, layer in network.named_modules():
        if not list(layer.children()):
            count = sum(parameter.numel() for parameter in layer.parameters())
            rows.append((name, f"{type(layer).__name__}({layer.extra_repr()})", f"{count:,}"))
    rows.append(("total", "", f"{sum(p.numel() for p in network.parameters()):,}"))
    print(format_table(rows, 2))
    return 0
