"""The `sparselight` command."""

import ast
import importlib.util
import io
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import __version__
from ..utils.errors import ConfigError, reporting
from ..utils.imports import import_for_good
from ..utils.signals import interruptible
from ..utils.spelling import unknown
from ..utils.table import format_table

__all__ = ["main"]

COMMANDS = {
    "inspect": "say what a folder of data holds, and how to train on it",
    "train": "train a network, as in: sparselight train network=resnet optimizer.lr=0.05",
    "evaluate": "score a saved model",
    "predict": "predict labels or values with a saved model",
    "export": "write a model as ONNX, or checkpoints as a model file",
    "report": "rank runs and sweeps, by their mean over seeds and folds",
    "summary": "print a network's layers, as in: sparselight summary network=unet",
    "doctor": "print the versions and devices in use, and check each backend",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status.

    Args:
        argv: the words after `sparselight`. By default the process's own.
    """
    _escape_what_the_terminal_lacks()
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help"):
        table = format_table([(f"  {name}", text) for name, text in COMMANDS.items()], 2)
        print(f"usage: sparselight COMMAND [KEY=VALUE ...] [--help]\n\n{table}")
        return 0
    if command == "--version":
        print(__version__)
        return 0
    with reporting(), interruptible():
        if command not in COMMANDS:
            raise ConfigError(unknown("command", command, COMMANDS))
        if {"-h", "--help"} & set(arguments) and (usage := usage_of(command)):
            print(usage)
            return 0
        # Commands load on demand, since torch and Lightning take seconds to import.
        status: int = import_for_good(f"{__name__}.{command}").run(arguments)
    return status


def _escape_what_the_terminal_lacks() -> None:
    """Print a character that the output's encoding lacks as an escape, as standard error does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def usage_of(command: str) -> str | None:
    """A command's docstring, read without running its imports. None if it prints its own help."""
    spec = importlib.util.find_spec(f"{__name__}.{command}")
    if spec is None or spec.origin is None:
        return None
    text = ast.get_docstring(ast.parse(Path(spec.origin).read_bytes()), clean=False)
    return text if text and text.startswith("usage:") else None
