"""usage: sparselight export checkpoint=PATH output=PATH [half=true]

Writes a checkpoint's model as a .safetensors file. Several checkpoints (a list, or a wildcard) are
averaged. half=true stores float16 weights.
"""

from collections.abc import Sequence

from ..models.checkpoints import export
from ..runs.folder import MODEL
from ..utils.errors import ConfigError
from .arguments import Arguments


def run(words: Sequence[str]) -> int:
    arguments = Arguments(words, ("checkpoint", "output", "half"))
    checkpoints, output = arguments.paths("checkpoint"), arguments.path("output")
    output = output / MODEL if output.is_dir() else output
    if output.resolve() in [path.resolve() for path in checkpoints]:
        raise ConfigError(f"writing {output} would replace the checkpoint")
    description = export(checkpoints, output, arguments.flag("half"))
    print(f"Wrote {output} from {len(checkpoints)} checkpoint(s)")
    if not description.get("network"):
        print("It has no network spec, so load it with sparselight.load_model(path, into=module)")
    return 0
