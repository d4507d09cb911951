"""usage: sparselight predict model=PATH input=FILES output=PATH [KEY=VALUE ...]

Labels files with a saved model.

  input=FILES      files, folders or wildcards
  output=PATH      a .csv file of labels and probabilities. For scans, a folder, or for one scan a
                   .las, .laz, .ply or .csv file; each keeps every point and field
  data.KEY=VALUE   a data setting, such as data.columns=[x,y,z,intensity]
  data=KIND        strokes, images, shapes or scans, for a model that does not say
  device=NAME      cpu, cuda or cuda:1. By default a GPU if there is one
  imports=MODULE   import this first, to register your own layers
  --config-dir DIR your project, whose layers.py is imported as in train
  trust=true       let the model file import the modules that it names
"""

from collections.abc import Sequence
from typing import Any

from sparselight.datamodules import Scans

from ..models import load_model, optimize_for_inference
from ..models.storage import read_model
from ..runs.instantiate import checking
from ..runs.prediction import predict_samples, predict_scans
from ..runs.scoring import saved_data
from ..runs.settings import import_user_code
from ..utils.errors import ConfigError
from .arguments import Arguments


def run(words: Sequence[str]) -> int:
    arguments = Arguments(words, ("model", "input", "output", "data", "device", "imports", "trust"))
    import_user_code(arguments.values.get("imports", []), arguments.project)
    path, output, device = arguments.path("model"), arguments.path("output"), arguments.device()
    model: Any = optimize_for_inference(load_model(path, device, trust=arguments.flag("trust")))
    description = read_model(path)[1]
    if description["task"] == "vae" or not model.classes:
        raise ConfigError(f"{path} is not a classifier or segmenter with class names")
    data = saved_data(description, arguments.text("data"), arguments.data)
    with checking("input"):
        files = [file for root in arguments.paths("input") for file in data.find_files(root)]
        if isinstance(data, Scans):
            written = predict_scans(model, data, files, output, device)
            print("prediction:", ", ".join(f"{n} = {name}" for n, name in enumerate(model.classes)))
        else:
            written = predict_samples(model, data, files, output, device)
    print(*(f"Wrote {file}" for file in written), sep="\n")
    return 0
