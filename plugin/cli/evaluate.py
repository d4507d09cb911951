"""usage: sparselight evaluate model=PATH [data.path=FOLDER] [KEY=VALUE ...]

Scores a saved model, on input that is prepared as its training's was.

  data.path=FOLDER   the data. The samples that the model knows keep their splits
  data.KEY=VALUE     any other data setting, such as data.test='*_2024*'
  data=NAME          your data config, by its name in --config-dir or its path; or strokes, images,
                     shapes or scans, for a model that does not say what it reads
  split=NAME         train, val, test or all. By default test, or else all that is new to the
                     model, or else val. The metrics get the split's name
  votes=N            average the outputs over N views through the training transforms
  output=FOLDER      write metrics.json there, with the confusion tables or the plot
  overwrite=true     replace those files if they exist
  device=NAME        cpu, cuda or cuda:1. By default a GPU if there is one
  precision=int8     score the model as predict runs it with that setting. By default float32
  imports=MODULE     import this first, to register your own parts
  --config-dir DIR   your project, from which the model's own parts are imported
  trust=true         let the model file import the modules that it names
"""

from collections.abc import Sequence

from ..runs.quiet import quieten_lightning
from ..runs.scoring import evaluate
from .arguments import Arguments
from .console import format_metrics
from .model_data import KEYS, data_maker


def run(words: Sequence[str]) -> int:
    arguments = Arguments(words, (*KEYS, "overwrite"))
    output = arguments.path("output") if arguments.text("output") else None
    quieten_lightning()
    metrics, scored = evaluate(
        arguments.path("model"),
        data_maker(arguments),
        arguments.text("split"),
        output,
        arguments.device(),
        arguments.flag("trust"),
        arguments.flag("overwrite"),
        arguments.precision(),
    )
    as_a_column = {f"test/{key.partition('/')[2]}": value for key, value in metrics.items()}
    _, *rows = format_metrics(as_a_column).splitlines()  # the words below are its heading
    print(f"\nScored {scored}.\n", *rows, sep="\n")
    return 0
