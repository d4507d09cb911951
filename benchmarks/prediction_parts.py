"""Runs a `predict` command on one LAZ file, and prints the processor's seconds in each part of it.

`benchmarks.prediction` starts it on one core.
"""

import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from sparselight.utils.imports import import_for_good

seconds: dict[str, float] = defaultdict(float)


def timed(name: str, clock: Callable[[], float], function: Any) -> Any:
    def call(*arguments: Any) -> Any:
        start = clock()
        result = function(*arguments)
        seconds[name] += clock() - start
        return result

    return call


def timed_codec(kind: Any) -> Any:
    class Timed:
        def __init__(self, *arguments: Any) -> None:
            self._codec = kind(*arguments)

        def __getattr__(self, method: str) -> Any:
            return timed("codec", time.process_time, getattr(self._codec, method))

    return Timed


def main() -> None:
    import_for_good("sparselight.cli.predict")
    lazrs, cli = vars(import_for_good("lazrs")), sys.modules["sparselight.cli"]
    imports = time.process_time()
    for name in ("ParLasZipCompressor", "ParLasZipDecompressor"):
        lazrs[name] = timed_codec(lazrs[name])
    optimized: Any = sys.modules["sparselight.models.inference"]._Optimized
    optimized.forward = timed("network", time.thread_time, optimized.forward)
    results: Any = sys.modules["sparselight.prediction.scans.streaming"].PointResults
    results.__init__ = timed("main thread", time.thread_time, results.__init__)
    results.__init__ = timed("tiles", time.process_time, results.__init__)

    cli.main(sys.argv[1:])
    parts = {
        "imports": imports,
        "codec": seconds["codec"],
        "sorting and writing": time.process_time() - imports - seconds["codec"] - seconds["tiles"],
        "preparing tiles": seconds["tiles"] - seconds["main thread"],
        "network": seconds["network"],
        "decoding": seconds["main thread"] - seconds["network"],
    }
    print(json.dumps(parts))


if __name__ == "__main__":
    main()
