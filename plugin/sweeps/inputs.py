"""What a run was trained on, and whether a trial's files have changed since."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sparselight.datamodules import FileData
from sparselight.datamodules.lightning import kind_of

from ..models import checkpoints
from ..models.errors import ModelFileError
from ..models.packaged_models import model_file
from ..runs.config import RunConfig
from ..runs.folder import files
from ..runs.folder.provenance import data_digests, read_provenance
from ..runs.hydra_adapter import instantiate
from ..runs.parts import as_datamodule
from ..utils.errors import DataError
from ..utils.files import digest_of
from ..utils.project import import_user_code
from .records import read_record

Digests = Mapping[str, str]


class UnreadableInput(DataError):
    """A trial's files cannot be read, so it is not known whether they have changed."""


def recorded_data(folder: Path) -> Digests:
    """The digests of a run's data. An older run has them only in its checkpoint."""
    if "data" in (provenance := read_provenance(folder / files.PROVENANCE)):
        return dict(provenance["data"])
    try:
        note = checkpoints.read_checkpoint(folder / files.LAST).get(checkpoints.KEY, {})
    except ModelFileError:
        return {}
    split = (note.get("encoding") or {}).get("split") or {}
    digests = {"content": note.get("data_digest"), "fingerprint": split.get("fingerprint")}
    return {name: digest for name, digest in digests.items() if digest}


def are_different(first: Digests, second: Digests) -> bool:
    """Whether a digest that both have differs."""
    return any(first[name] != second[name] for name in first.keys() & second.keys())


def starting_digests(config: RunConfig) -> Digests:
    """Of the files whose weights a run starts from."""
    paths = {"model": config.model, "weights": config.weights}
    found = {key: model_file(path) for key, path in paths.items() if path}
    return {key: digest_of([path]) for key, path in found.items() if path.is_file()}


@dataclass
class CurrentInputs:
    """Compares trials with the files as they are. Trials with the same data read it once."""

    _by_data: dict[str, Digests] = field(default_factory=dict)

    def have_changed(self, folder: Path, config: RunConfig) -> bool:
        """Whether the trial in this folder had other data, or started from other weights."""
        if are_different(read_record(folder).get("start", {}), starting_digests(config)):
            return True
        recorded = recorded_data(folder)
        return bool(recorded) and are_different(recorded, self._data_of(config))

    def _data_of(self, config: RunConfig) -> Digests:
        key = json.dumps(config.data, default=str)
        if key not in self._by_data:
            try:
                self._by_data[key] = _read_digests(config)
            except Exception as error:  # a user's reader may raise anything
                raise UnreadableInput(" ".join(str(error).split())) from error
        return self._by_data[key]


def _read_digests(config: RunConfig) -> Digests:
    import_user_code(config.imports, config.project)
    data: Any = kind_of(as_datamodule(instantiate("data", config.data)))
    older = {"fingerprint": data.folder.fingerprint} if isinstance(data, FileData) else {}
    return data_digests(data) | older
