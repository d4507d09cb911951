"""Short fits of each task through the command line, then `evaluate` and `predict`, against the CPU."""

import csv
import io
import json
import sys
import tempfile
import traceback
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from functools import cache, partial
from pathlib import Path
from unittest import mock

import cuda_target
import fit_cases
import numpy as np
import torch
from stage_process import CORES, is_tiny

import sparselight as sl
from sparselight import cli

# Shares of a loss, or of 1 if it is less. On the CPU, fits on two backends differ by up to 0.002 and
# a fit in bfloat16 by up to 0.02. A network that learns nothing has a training loss 0.6 or more off.
FIT_TOLERANCES = {"32-true": 0.01, "bf16-mixed": 0.06}
# With the same weights, only the order of float32 sums differs.
SAME_WEIGHTS_TOLERANCE = 1e-3
# The tables round their numbers, and a point's near tie may go to either class.
TABLE_TOLERANCE = 2e-3
MOST_OTHER_LABELS = 0.005


@contextmanager
def running_on(place):
    """Gives the name of the device for "cpu" or "gpu". It shows what was printed only on failure."""
    printed = io.StringIO()
    try:
        with (
            cuda_target.on_device() if place == "gpu" else nullcontext(),
            mock.patch.object(torch, "randn_like", noise_from_the_cpu),
            redirect_stdout(printed),
            redirect_stderr(printed),
        ):
            yield cuda_target.DEVICE.type if place == "gpu" else "cpu"
    except BaseException:
        print(printed.getvalue())
        raise


def noise_from_the_cpu(like):
    """A VAE would draw other noise from a GPU's generator, or in another dtype."""
    return torch.randn(like.shape).to(like)


def command(*words):
    assert cli.main(list(words)) == 0, words


def train(case, folder, place, precision):
    with running_on(place) as device:
        words = [f"data.path={case.data}", f"hydra.run.dir={folder}"]
        words += [f"trainer.accelerator={device}", f"trainer.precision={precision}"]
        command("train", *case.words.split(), *words)
    return losses(folder)


def evaluate(case, model, place):
    output = model.with_name(f"scores-{place}")
    with running_on(place) as device:
        words = [f"model={model}", f"data.path={case.data}", f"output={output}"]
        command("evaluate", *words, f"device={device}")
    return losses(output)


def predict(case, model, place):
    """Each column of the result. A VAE predicts nothing, so a drawing is embedded instead."""
    output = model.with_name(f"predictions-{place}.csv")
    with running_on(place) as device:
        if case.input is None:
            strokes = [np.array([[0.0, 0.0], [1.0, 2.0], [2.0, 0.0]])]
            return {"embedding": sl.Predictor(model, device).embed(strokes=strokes).ravel()}
        command(
            "predict",
            f"model={model}",
            f"input={case.input}",
            f"output={output}",
            f"device={device}",
        )
    with output.open() as file:
        return {name: np.array(cells) for name, *cells in zip(*csv.reader(file), strict=True)}


def losses(folder):
    """Unlike accuracy, a loss does not jump when one near tie goes the other way."""
    metrics = json.loads((folder / "metrics.json").read_text())
    return {key: value for key, value in metrics.items() if key.endswith("/loss")}


def compare_losses(what, actual, expected, tolerance):
    assert "test/loss" in expected
    assert actual.keys() == expected.keys()
    figures = (f"{key} {actual[key]:.5g} against {expected[key]:.5g}" for key in expected)
    print(f"  {what}: {', '.join(figures)}")
    for key, value in expected.items():
        assert abs(actual[key] - value) <= tolerance * max(abs(value), 1), f"{key} differs"


def compare_columns(actual, expected):
    assert actual.keys() == expected.keys()
    worst = 0
    for name, theirs in expected.items():
        assert actual[name].shape == theirs.shape
        if name == "prediction" or not is_numeric(theirs):
            assert (actual[name] != theirs).mean() <= MOST_OTHER_LABELS, f"{name} differs"
            continue
        ours, theirs = actual[name].astype(float), theirs.astype(float)
        error = np.abs(ours - theirs).max() / max(np.abs(theirs).max(), 1)
        assert error <= TABLE_TOLERANCE, f"{name} differs by {error:.2g}"
        worst = max(worst, error)
    print(f"  predict: {len(theirs)} rows of {', '.join(expected)} differ by at most {worst:.2g}")


def is_numeric(column):
    try:
        column.astype(float)
    except ValueError:
        return False
    return True


def check(case, folder, precision, expected):
    fitted, model = train(case, folder, "gpu", precision), folder / "model.safetensors"
    scores = [evaluate(case, model, place) for place in ("gpu", "cpu")]
    compare_losses("evaluate", *scores, SAME_WEIGHTS_TOLERANCE)
    compare_columns(*(predict(case, model, place) for place in ("gpu", "cpu")))
    compare_losses("train", fitted, expected(), FIT_TOLERANCES[precision])


def main(tiny):
    cuda_target.start()
    torch.set_num_threads(1 if tiny else min(CORES, 8))
    failures = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for task, case in fit_cases.prepare(folder, tiny).items():
            on_the_cpu = cache(partial(train, case, folder / task, "cpu", "32-true"))
            for precision in FIT_TOLERANCES:
                print(f"{task} in {precision}, against the CPU in float32")
                try:
                    check(case, folder / f"{task}-{precision}", precision, on_the_cpu)
                except (Exception, SystemExit):  # the other fits may still tell something
                    traceback.print_exc()
                    failures.append(f"{task} in {precision}")
    return f"FAILED: {', '.join(failures)}" if failures else 0


if __name__ == "__main__":
    sys.exit(main(is_tiny()))
