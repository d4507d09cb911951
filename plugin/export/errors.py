"""Telling which layer keeps a network from being exported."""

import io
import logging
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

from torch import fx, nn

from ..nn.torch_modules import is_adapter
from ..utils.errors import ConfigError, causes_of, out_of_memory


class ExportError(ConfigError):
    """A model that cannot be exported. The message names the layer or the setting at fault."""


@contextmanager
def naming_layers(graph: nn.Module) -> Iterator[None]:
    """Turn a failure to record or translate `graph` into an `ExportError`."""
    try:
        yield
    except Exception as error:
        if out_of_memory(error):
            raise
        # Torch wraps the first error in others, and the innermost frames are in the first.
        chain = list(causes_of(error))
        paths = [path for link in chain for path in _layers_in(link, graph)]
        raise ExportError(_message(graph, paths[-1] if paths else "", chain[-1])) from None


@contextmanager
def quietly() -> Iterator[None]:
    """Torch's exporters warn about their own workings, and print a graph that they give up on."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


def _layers_in(error: BaseException, graph: nn.Module) -> Iterator[str]:
    """The paths of the layers that were running, or whose operators were being translated."""
    paths = {module: path for path, module in graph.named_modules()}
    for frame, _ in traceback.walk_tb(error.__traceback__):
        layer, node = frame.f_locals.get("self"), frame.f_locals.get("node")
        if isinstance(layer, nn.Module) and layer in paths:
            yield paths[layer]
        elif isinstance(node, fx.Node):
            yield from (path for path, _ in node.meta.get("nn_module_stack", {}).values())


def _message(graph: nn.Module, path: str, error: BaseException) -> str:
    if not path.startswith("network."):
        return f"cannot export the network: {_reason(error)}"
    layer = graph.get_submodule(path)
    name = f"{path.removeprefix('network.')}, {type(layer).__name__}"
    reason = "it holds another library's model" if is_adapter(layer) else _reason(error)
    return f"cannot export layer {name}: {reason}"


def _reason(error: BaseException) -> str:
    if type(error).__name__ == "GuardOnDataDependentSymNode":  # torch has no public name for it
        return (
            "its Python code depends on the number of sites or on a value, as `if` and `len` do; "
            "use torch.where, and .shape[0]"
        )
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
