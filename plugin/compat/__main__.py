"""Run a script for spconv, MinkowskiEngine or SparseConvNet on sparselight, without editing it.

    python -m sparselight.compat SCRIPT [ARGUMENT ...]
    python -m sparselight.compat -m MODULE [ARGUMENT ...]

The arguments are the script's own, and so is the exit status.
"""

import runpy
import sys
from pathlib import Path

from .importing import install

_USAGE_ERROR = 2


def main(words: list[str]) -> int:
    if words in (["-h"], ["--help"]):
        print(__doc__)
        return 0
    if words in ([], ["-m"]):
        print(__doc__, file=sys.stderr)
        return _USAGE_ERROR
    install()
    if words[0] == "-m":
        sys.argv = words[1:]
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        return 0
    script = Path(words[0])
    if not script.exists():
        print(f"error: there is no script {words[0]!r}", file=sys.stderr)
        return _USAGE_ERROR
    # As Python would: the script's folder comes first, where `-m` has put the current one.
    replaced = 0 if getattr(sys.flags, "safe_path", False) else 1
    sys.path[:replaced] = [str(script.resolve().parent)]
    sys.argv = words
    runpy.run_path(str(script.absolute()), run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
