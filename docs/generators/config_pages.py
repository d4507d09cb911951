"""The reference of the commands, the config groups and the names that a config can use."""

import json
import pkgutil
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from docstrings import meanings, our_bases, summary, table
from python_pages import link

from sparselight import cli
from sparselight.configs.reading import PACKAGED, choices_of
from sparselight.datamodules import FileData
from sparselight.network.registry import BUILT_IN, REPLACEABLE
from sparselight.network.structures import STRUCTURES
from sparselight.tasks.losses import LOSSES
from sparselight.utils.signatures import named_parameters
from sparselight.utils.yaml_text import read_yaml

GROUPS = {
    "data": "What is read, how it is split, and how it becomes batches.",
    "network": "The packaged networks, in the [network language](../../networks.md).",
    "task": "What is learned and scored. [Tasks](../../tasks.md) has the rules.",
    "optimizer": "Any argument of the class can be added, as in `+optimizer.eps=1e-6`.",
    "scheduler": "A scheduler that takes the length of the run is given it.",
    "callbacks": "Choose several, as in `callbacks=[default,noise]`.",
    "logger": "Any argument of Lightning's class can be added.",
    "trainer": "`trainer.KEY=VALUE` sets any argument of Lightning's `Trainer`.",
    "experiment": "Whole recipes. Each states only what differs from the defaults.",
    "sweep": "Searches. [Sweeps and reports](../../sweeps.md) has the rules.",
}
_DATA_BASES = ("loading", "files")  # they have no class of their own
_FILLED_IN = ("dim", "spatial_size", "class_weights", "device", "dtype")


def pages() -> dict[str, str]:
    groups = {f"config/{group}.md": _group_page(group) for group in GROUPS}
    own = {"config/top.md": _top_page(), "commands.md": _commands_page(), "steps.md": _steps_page()}
    return groups | own


def _commands_page() -> str:
    template = read_yaml(PACKAGED / "train.yaml")["hydra"]["help"]["template"]
    lines = (f"  {group}: {', '.join(choices_of(group))}" for group in GROUPS)
    groups = "".join(textwrap.fill(line, 96, subsequent_indent="    ") + "\n" for line in lines)
    train = template.replace("$APP_CONFIG_GROUPS", groups)
    sections = (
        f"## {name}\n\n```text\n{cli.usage_of(name) or train}```\n" for name in cli.COMMANDS
    )
    about = "Each command prints its section with `--help`."
    return "\n".join([f"# Commands\n\n{about}\n", *sections])


def _top_page() -> str:
    text = (PACKAGED / "train.yaml").read_text("utf-8").partition("\nhydra:")[0]
    about = "The default choice of each group, and the keys that are in no group."
    return f"# Top-level keys\n\n{about}\n\n```yaml\n{text}```\n"


def _group_page(group: str) -> str:
    names = choices_of(group) + ["blocks/standard"] * (group == "network")
    names.sort(key=lambda name: name not in (*_DATA_BASES, "base", "default"))
    sections = [f"# {group}\n\n{GROUPS[group]}\n"]
    for name in names:
        path = PACKAGED / group / f"{name}.yaml"
        sections.append(f"## {name}\n\n```yaml\n{path.read_text('utf-8')}```\n")
        content = read_yaml(path) or {}
        if group == "data" and name in _DATA_BASES:
            sections.append(_keys(group, content, FileData))
        for key, node in _nodes_of(group, content) if group != "experiment" else ():
            kind = pkgutil.resolve_name(node["_target_"])
            sections.append(f"It builds {link(kind)}.\n\n{_keys(key, node, kind)}")
    return "\n".join(sections)


def _nodes_of(group: str, content: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Find the parts of a file that build one of our classes, each with its key."""
    inner = {name if name == group else f"{group}.{name}": node for name, node in content.items()}
    for key, node in {group: content, **inner}.items():
        target = str(node.get("_target_")) if isinstance(node, dict) else ""
        if target.startswith("sparselight.") and group != "network":
            yield key, node


def _keys(prefix: str, node: Mapping[str, Any], kind: type) -> str:
    explained = meanings(our_bases(kind))
    keys_of: dict[tuple[str, str], list[str]] = {}  # those that one sentence explains share a row
    for key, value in node.items():
        if key not in ("defaults", "_target_", "_convert_"):
            keys_of.setdefault((_default(value), explained[key]), []).append(f"`{prefix}.{key}`")
    rows = [(", ".join(keys), *cells) for cells, keys in keys_of.items()]
    return table(("Key", "Default", "Meaning"), rows) if rows else ""


def _default(value: Any) -> str:
    if value == "???":
        return "Required"
    return "As above" if isinstance(value, dict) and value else f"`{json.dumps(value)}`"


def _steps_page() -> str:
    def rows(named: Mapping[str, Any], has_links: bool) -> Iterator[list[str]]:
        for name, part in named.items():
            named_as = f"`{name}`<br>{link(part)}" if has_links else f"`{name}`"
            yield [named_as, _arguments(part), summary(part)]

    header = ("Name", "Arguments", "What it does")
    return f"""# Layers and losses by name

## Layers

These are the steps of a [network](../networks.md). The builder supplies the input width and `dim`.
Under each name stands its class.

{table(header, rows(BUILT_IN | REPLACEABLE, True))}
## Steps that take steps

Tensors are added and joined by coordinate, on the union of their sites, with zeros for gaps.

{table(header, rows(STRUCTURES, False))}
## Losses

These are the names for [`task.loss`](../tasks.md#losses).

{table(header, rows(LOSSES.entries, False))}"""


def _arguments(part: Any) -> str:
    parameters = list(named_parameters(part).named.values())
    # The first of a layer is its input width, and that of a step which takes steps its context.
    has_first = bool(parameters) and parameters[0].name in ("in_channels", "channels", "context")
    own = [p for p in parameters[has_first:] if p.name not in _FILLED_IN]
    shown = (p.name if p.default is p.empty else f"{p.name}={p.default}" for p in own)
    return ", ".join(f"`{text}`" for text in shown)
