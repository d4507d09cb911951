"""usage: sparselight predict model=PATH input=FILES output=PATH [KEY=VALUE ...]

Predicts labels or values with a saved model, as sparselight.Predictor does.

  model=PATH       a model file or a checkpoint; or aerial, the packaged model for airborne lidar
  input=FILES      files, folders or wildcards. By default those of data.path
  output=PATH      a .csv file with a row for each sample. For scans, a folder, or for one scan a
                   .las, .laz, .ply or .csv file; each keeps every point and field
  overwrite=true   replace outputs that exist. An input is never replaced
  skip_existing=true  keep outputs that exist, and write only the others
  votes=N          average the outputs over N views through the training transforms
  data.KEY=VALUE   a data setting, such as data.columns=[x,y,z,intensity]
  data=NAME        your data config, by its name in --config-dir or its path; or strokes, images,
                   shapes or scans, for a model that does not say what it reads
  split=NAME       for a data config that reads no files: train, val, test or all
  device=NAME      cpu, cuda or cuda:1. By default a GPU if there is one
  precision=int8   multiply bytes in the wide layers, which is faster on a CPU. By default float32
  imports=MODULE   import this first, to register your own parts
  --config-dir DIR your project, from which the model's own parts are imported
  trust=true       let the model file import the modules that it names

For scans:

  field=NAME          write each class's own code into this field, such as classification. The old
                      values go to source_NAME, and the file gets a legend. Codes that the model
                      never learned stay as they are, except 0 and 1
  codes=CLASS:N,...   for the classes that are not to have the first value of their label_map
  replace=N,...       replace these codes too, or all of them with replace=all
  keep=N,...          leave the points that have these codes in that field as they are
  min_confidence=P    likewise those that are predicted with less, from 0 to 1
  allow_unlike=true   deliver a scan that is far outside all that training saw
  allow_unchanged=true  write a delivery in which no code changes
  picture=PATH        a .png file that shows all the scans, or a folder for a picture of each
  objects=PATH        for a model that finds objects, a .csv or .geojson file with a row for each
  neighbours=false    predict each file by itself, without margins from the files beside it
  share=false         under torchrun or srun, work alone and do not share the files
"""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from tqdm import tqdm

from sparselight.datamodules import DataKind, FileData
from sparselight.datamodules.splits.splitting import chosen_samples

from ..prediction import Predictor
from ..prediction.destinations import Outputs, names_a_file
from ..prediction.files import (
    keep_heads_for_one_file,
    predict_batches,
    predict_files,
    predict_split,
    table_target,
)
from ..prediction.scans.delivery import Delivery
from ..prediction.scans.job import ScanOptions
from ..prediction.scans.tally import Tally
from ..utils.errors import ConfigError, checking
from ..utils.signals import handling
from .arguments import Arguments
from .model_data import KEYS, data_maker

if TYPE_CHECKING:
    from ..runs.cluster.ranks import Cluster

_DELIVERY_KEYS = ("codes", "replace", "keep", "min_confidence", "allow_unlike", "allow_unchanged")
_SCAN_KEYS = ("field", *_DELIVERY_KEYS, "picture", "objects", "neighbours")
# Without one of these no launcher has started this process, and Lightning need not load to tell.
_LAUNCHERS_SET = (
    "TORCHELASTIC_RUN_ID",
    "SLURM_PROCID",
    "JSM_NAMESPACE_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
)


def run(words: Sequence[str]) -> int:
    arguments = Arguments(
        words, ("input", *KEYS, *_SCAN_KEYS, "overwrite", "skip_existing", "share")
    )
    path, output = arguments.path("model"), _place(arguments, "output")
    outputs = Outputs(arguments.flag("overwrite"), arguments.flag("skip_existing"))
    launched = _launched() if arguments.flag("share", default=True) else None
    device = _device(arguments, launched)
    # Tasks that were given different work do it by themselves.
    work = [os.getcwd(), *(word for word in words if not word.startswith("device="))]
    ranks = launched if launched and all(w == work for w in launched.gather(work)) else None
    with ranks.together() if ranks else nullcontext():
        data = data_maker(arguments)()
        kind = data if isinstance(data, DataKind) else DataKind()
        trust, precision = arguments.flag("trust"), arguments.precision()
        predictor = Predictor(
            path, device, trust=trust, votes=kind.votes, data=kind, precision=precision
        )
        keep_heads_for_one_file(predictor)
        writes_scans = predictor.per_point and isinstance(data, FileData)
        options = _scan_options(arguments, predictor, writes_scans, ranks)
    if ranks is None or ranks.is_first:
        _print_legends(predictor, options.delivery)
    elif not writes_scans:
        return 0  # one table has one writer
    # Ending by an exception removes the file that was being written.
    with checking("input"), handling(signal.SIGTERM, lambda: sys.exit(128 + signal.SIGTERM)):
        written = _predict(predictor, data, arguments, output, outputs.protecting([path]), options)
    for file in [] if writes_scans else written:
        options.on_written(file)
    return 0


def _place(arguments: Arguments, key: str) -> Path:
    """Give an output's path. A closing slash makes a folder even of a name such as `tiles.v2`."""
    path = arguments.path(key)
    if str(arguments.text(key)).endswith(("/", os.sep)) and names_a_file(path):
        path.mkdir(parents=True, exist_ok=True)
    return path


def _launched() -> "Cluster | None":
    if not any(name in os.environ for name in _LAUNCHERS_SET):
        return None
    from ..runs.cluster.ranks import launched_cluster

    cluster = launched_cluster()
    return cluster if cluster.size > 1 else None


def _device(arguments: Arguments, launched: "Cluster | None") -> str:
    device = arguments.device()
    if device == "cuda" and launched:
        return f"cuda:{launched.local_rank % torch.cuda.device_count()}"
    return device


def _scan_options(
    arguments: Arguments, predictor: Predictor, writes_scans: bool, ranks: "Cluster | None"
) -> ScanOptions:
    given = [key for key in _SCAN_KEYS if key in arguments.values]
    if given and not writes_scans:
        raise ConfigError(
            f"{given[0]}= is for files of scans, and a model that predicts each point"
        )
    delivery = _delivery(arguments, predictor)
    return ScanOptions(
        delivery,
        _place(arguments, "picture") if "picture" in given else None,
        arguments.path("objects") if "objects" in given else None,
        arguments.flag("neighbours", default=True),
        arguments.flag("allow_unlike"),
        arguments.flag("allow_unchanged"),
        ranks,
        on_written=lambda file: tqdm.write(f"Wrote {file}"),
        on_counted=partial(_print_tally, delivery),
    )


def _print_tally(delivery: Delivery | None, tally: Tally) -> None:
    if delivery:
        print(f"\n{tally.table(delivery.field, delivery.meanings)}")
    elif tally.unlabelled:
        print(f"In all, {tally.unlabelled_words()}.")


def _delivery(arguments: Arguments, predictor: Predictor) -> Delivery | None:
    field = arguments.text("field")
    if field is None:
        for key in filter(arguments.values.__contains__, _DELIVERY_KEYS):
            raise ConfigError(f"{key}= needs the field that it is about: add field=classification")
        return None
    codes = {}
    for item in arguments.listed("codes"):
        name, has_name, code = item.rpartition(":")
        if not has_name:
            raise ConfigError(f"codes names classes, as in codes=ground:2,tree:5; got {item!r}")
        codes[name.strip(" '\"")] = code.strip()
    least = arguments.number("min_confidence") or 0
    keep, replace = arguments.listed("keep"), arguments.listed("replace")
    return Delivery.of(predictor, field, codes, keep, least, replace)


def _print_legends(predictor: Predictor, delivery: Delivery | None) -> None:
    if predictor.per_point and predictor.classes:
        legends = (
            delivery.legends if delivery else {"prediction": dict(enumerate(predictor.classes))}
        )
        for field, legend in legends.items():
            print(f"{field}:", ", ".join(f"{code} = {name}" for code, name in legend.items()))


def _predict(
    predictor: Predictor,
    data: Any,
    arguments: Arguments,
    output: Path,
    outputs: Outputs,
    options: ScanOptions,
) -> list[Path]:
    has_input, split = "input" in arguments.values, arguments.text("split")
    if isinstance(data, FileData):
        if split is not None:
            raise ConfigError("split= is for data that reads no files; input= chooses among files")
        roots = arguments.paths("input") if has_input or data.path is None else [data.path]
        files = [file for root in roots for file in data.folder.find_files(root)]
        data.folder.files = files  # for settings that are found from the data
        places = [*roots, *filter(None, [data.path])]
        folders = [place if place.is_dir() else place.parent for place in places]
        tables = [folder / data.table for folder in folders if data.table]
        return predict_files(predictor, files, output, outputs.protecting(tables), options)
    if has_input:
        raise ConfigError("this data config reads no files; leave out input= to predict its split")
    table_target(output, outputs)  # before the data is loaded
    if isinstance(data, DataKind):
        return predict_split(predictor, *chosen_samples(data.splits, split), output, outputs)
    if split not in (None, "train", "val", "test"):
        raise ConfigError(
            f"a datamodule of your own has the splits train, val and test, not {split}"
        )
    data.prepare_data()
    data.setup("test" if split in (None, "test") else "fit")
    loader = getattr(data, f"{split or 'test'}_dataloader")()
    return predict_batches(predictor, split or "test", loader, output, outputs)
