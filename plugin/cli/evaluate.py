"""usage: sparselight evaluate model=PATH [data.path=FOLDER] [KEY=VALUE ...]

Scores a saved model, on input that is prepared as its training's was.

  data.path=FOLDER   the data. If it is what the model was trained on, the same splits are drawn
  data.KEY=VALUE     any other data setting, such as data.test='*_2024*' or data.votes=5
  data=KIND          strokes, images, shapes or scans, for a model that does not say
  split=NAME         train, val, test or all. By default test, or all if there is none
  output=FOLDER      write metrics.json and the confusion tables there
  device=NAME        cpu, cuda or cuda:1. By default a GPU if there is one
  imports=MODULE     import this first, to register your own layers
  --config-dir DIR   your project, whose layers.py is imported as in train
  trust=true         let the model file import the modules that it names
"""

from collections.abc import Sequence

from ..runs.scoring import evaluate
from ..runs.settings import import_user_code
from .arguments import Arguments
from .console import format_metrics, quieten_lightning


def run(words: Sequence[str]) -> int:
    arguments = Arguments(words, ("model", "data", "split", "output", "device", "imports", "trust"))
    import_user_code(arguments.values.get("imports", []), arguments.project)
    output = arguments.path("output") if arguments.text("output") else None
    quieten_lightning()
    metrics, scored = evaluate(
        arguments.path("model"),
        arguments.text("data"),
        arguments.data,
        arguments.text("split"),
        output,
        arguments.device(),
        arguments.flag("trust"),
    )
    _, *rows = format_metrics(metrics).splitlines()  # the heading would call any split the test
    print(f"\nScored {scored}.\n", *rows, sep="\n")
    return 0
