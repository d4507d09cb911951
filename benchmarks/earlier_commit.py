"""An earlier commit of sparselight, built beside the checkout so that it can be timed too."""

import subprocess
import sys
import tempfile
from pathlib import Path

_ROOT = Path(__file__).parent.parent


def installed(commit: str) -> Path:
    """A folder that holds that commit's package. It is built once, from a git worktree."""
    name = _git("rev-parse", "--short", f"{commit}^{{commit}}")
    folder = _ROOT / "build" / "commits" / name
    if folder.exists():
        return folder
    print(f"Building {name}", file=sys.stderr)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        source, target = Path(scratch, "source"), Path(scratch, "target")
        _git("worktree", "add", "--detach", str(source), name)
        try:
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
            subprocess.run([*pip, "--no-build-isolation", "--target", target, source], check=True)
        finally:
            _git("worktree", "remove", "--force", str(source))
        target.rename(folder)
    return folder


def _git(*words: str) -> str:
    result = subprocess.run(["git", *words], cwd=_ROOT, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"git {' '.join(words)} failed: {result.stderr.strip()}")
    return result.stdout.strip()
