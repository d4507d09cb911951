"""usage: sparselight export model=PATH output=model.onnx [KEY=VALUE ...]
       sparselight export checkpoint=PATH output=model.safetensors [half=true]

Writes a model as a graph that runs without sparselight, or a checkpoint's model as a model file.

  model=PATH       a model file or a checkpoint
  checkpoint=PATH  in its place, a .ckpt file. Several of one run or start are averaged
  output=PATH      .onnx for ONNX of standard operators, or .pt2 for a torch.export program. Any
                   other name gives a model file
  half=true        store a model file's weights as float16
  overwrite=true   replace the output if it exists

A graph takes coords and features, and is checked on random sites before it is written.

  prepare=true     take the raw points of a drawing, shape or scan instead
  imports=MODULE   import this first, to register your own parts
  --config-dir DIR your project, from which the model's own parts are imported
  trust=true       let the model file import the modules that it names
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..models.averaging import export
from ..runs.folder.files import MODEL
from ..utils.errors import ConfigError
from ..utils.files import check_output
from .arguments import Arguments
from .model_data import import_parts

_GRAPH_SUFFIXES = (".onnx", ".pt2")
_GRAPH_KEYS = ("model", "prepare", "imports", "trust")


def run(words: Sequence[str]) -> int:
    arguments = Arguments(words, ("checkpoint", "output", "half", "overwrite", *_GRAPH_KEYS))
    if ("model" in arguments.values) == ("checkpoint" in arguments.values):
        raise ConfigError("either model=PATH or checkpoint=PATH is needed; see --help")
    output = arguments.path("output")
    if output.suffix.lower() not in _GRAPH_SUFFIXES:
        _write_model_file(arguments, output)
    elif arguments.flag("half"):
        raise ConfigError("half=true is for a model file; a graph computes in float32")
    elif "model" in arguments.values:
        _write_graph(arguments, arguments.path("model"), output)
    else:
        check_output(output, arguments.flag("overwrite"))
        with tempfile.TemporaryDirectory() as folder:
            export(arguments.paths("checkpoint"), Path(folder, MODEL))
            _write_graph(arguments, Path(folder, MODEL), output)
    return 0


def _write_model_file(arguments: Arguments, output: Path) -> None:
    if key := next((key for key in _GRAPH_KEYS if key in arguments.values), None):
        raise ConfigError(f"{key}= is for a graph, so output must end in .onnx or .pt2")
    checkpoints = arguments.paths("checkpoint")
    output = output / MODEL if output.is_dir() else output
    if output.resolve() in [path.resolve() for path in checkpoints]:
        raise ConfigError(f"writing {output} would replace the checkpoint")
    overwrite = arguments.flag("overwrite")
    check_output(output, overwrite)
    description = export(checkpoints, output, arguments.flag("half"), overwrite=overwrite)
    print(f"Wrote {output} from {len(checkpoints)} checkpoint(s)")
    if not description.get("network"):
        print("It has no network spec, so load it with sparselight.load_model(path, into=module)")


def _write_graph(arguments: Arguments, model: Path, output: Path) -> None:
    from ..export import export_onnx, export_program

    if output.resolve() == model.resolve():
        raise ConfigError(f"writing {output} would replace the model")
    prepare, trust, overwrite = map(arguments.flag, ("prepare", "trust", "overwrite"))
    check_output(output, overwrite)
    import_parts(arguments, model)
    write = export_onnx if output.suffix.lower() == ".onnx" else export_program
    write(model, output, prepare=prepare, trust=trust, overwrite=overwrite)
    print(f"Wrote {output}. On random input it agrees with sparselight to within 1e-4")
