"""`provenance.json`: the versions, the commits and the data with which a run was made."""

import hashlib
import json
import platform
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from sparselight.datamodules import DataKind, FileData

from ...utils.files import write_bytes

FORMAT_VERSION = 1
# Of a module that is no Task, and of a run that recorded none.
USUAL_HEADLINE = ("loss", "accuracy", "mean_iou")

_PACKAGES = ("sparselight", "torch", "pytorch-lightning", "torchmetrics", "hydra-core", "numpy")
_FACTS = ("versions", "git", "sparselight_git")


def write_provenance(path: Path, project: str | None, headline: Sequence[str]) -> None:
    """If a run goes on with other code, the facts that it had before go under `earlier`."""
    here = Path(__file__).resolve()
    # An installed copy may lie inside the user's checkout, whose commit is not ours.
    is_checked_out = _git(here.parent, "ls-files", here.name)
    facts = {
        "versions": {"python": platform.python_version(), **_versions()},
        "git": (project and _checkout(Path(project))) or _checkout(Path()),
        "sparselight_git": _checkout(here.parent) if is_checked_out else None,
    }
    before = read_provenance(path)
    then = {key: before.get(key) for key in _FACTS}
    earlier = before.get("earlier", []) + ([then] if before and then != facts else [])
    record = {"format_version": FORMAT_VERSION, **facts, "earlier": earlier}
    write_bytes(
        path, json.dumps(record | {"headline": list(headline)}, indent=2).encode(), overwrite=True
    )


def record_data(path: Path, data: DataKind | None) -> None:
    """Add the digests of the run's data to its provenance."""
    record = read_provenance(path) | {"data": data_digests(data)}
    write_bytes(path, json.dumps(record, indent=2).encode(), overwrite=True)


def data_digests(data: DataKind | None) -> dict[str, str]:
    """Of the data's `content` and of its `named_splits`. Empty for data that has no digest."""
    content = data and data.content_digest()
    if not content:
        return {}
    # A file that lists a split is no part of the content.
    named = data.named_splits() if isinstance(data, FileData) else []
    return {
        "content": content,
        "named_splits": hashlib.sha256(repr(named).encode()).hexdigest()[:32],
    }


def read_provenance(path: Path) -> dict[str, Any]:
    """Empty if there is none, as in an older run."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _versions() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _checkout(folder: Path) -> dict[str, Any] | None:
    commit = _git(folder, "rev-parse", "--verify", "HEAD")
    if not commit:
        return None
    changes = _git(folder, "status", "--porcelain", "--untracked-files=no")
    return {"commit": commit, "dirty": None if changes is None else bool(changes)}


def _git(folder: Path, *words: str) -> str | None:
    """None if there is no git, or no checkout."""
    command = ["git", "--no-optional-locks", "-C", str(folder), *words]
    try:
        done = subprocess.run(command, capture_output=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
