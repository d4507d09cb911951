"""`sparselight train`: one run, or a sweep of them."""

from collections.abc import Sequence

from ..runs.hydra_adapter import Command, Composed, show
from ..runs.quiet import quieten_lightning
from ..utils.imports import import_for_good

_SHOWING_FLAGS = {"-h", "--help", "--hydra-help", "--cfg", "-c", "--info", "-i", "--version"}


def run(words: Sequence[str]) -> int:
    command = Command.parse(words)
    if _SHOWING_FLAGS & {flag.partition("=")[0] for flag in command.flags}:
        show(command)
        return 0
    quieten_lightning()
    composed = Composed.without_sweep(command)
    import_for_good("pytorch_lightning")  # only now, since it takes seconds
    if composed.is_sweep:
        from .sweep import run_sweep

        return run_sweep(composed, words)
    from .single import run_single

    return run_single(composed, words)
