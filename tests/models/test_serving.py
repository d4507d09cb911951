"""A `Predictor` that is shared by threads, or by forked processes."""

import importlib
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torchvision.transforms import RandomAffine

import sparselight as sl
from helpers import run_python
from sparselight.datamodules.kinds.images import ImageData
from sparselight.datamodules.kinds.shapes import ShapeData
from sparselight.datamodules.sources.finding import Finder
from sparselight.models.storage import write_model

FORMATS = Path(__file__).parents[1] / "formats"
DIGITS, SCANS = FORMATS / "v1/model.safetensors", FORMATS / "scans-v1/run/model.safetensors"
CLASSIFIER = [{"submanifold_conv": 4}, "relu", "global_avg_pool", {"linear": 2}]


def in_threads(function, inputs):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(function, inputs))


def saved(path, layers, dim):
    network = sl.build_network(layers, in_channels=1, dim=dim)
    description = {"network": network.built_from, "classes": ["a", "b"]}
    write_model(path, network.state_dict(), description)
    return path


def drawings(count):
    return [[stroke] for stroke in np.random.default_rng(0).uniform(0, 100, (count, 6, 2))]


def test_embeddings_that_are_made_at_once_are_each_callers_own():
    predictor, inputs = sl.Predictor(DIGITS), drawings(4)
    expected = [predictor.embed(strokes=strokes) for strokes in inputs]
    barrier = threading.Barrier(4, timeout=60)

    def wait(*_):
        barrier.wait()

    for layer in predictor.network:  # no thread leaves a layer before all are through it
        layer.register_forward_hook(wait)
    found = in_threads(lambda strokes: predictor.embed(strokes=strokes), inputs)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


class Bystander:
    """When it is called, another thread draws a number."""

    def __init__(self):
        self.draws = []

    def __call__(self):
        self.draws += in_threads(lambda _: float(torch.rand(())), [0])

    def assert_undisturbed(self, seed):
        self()
        own = torch.Generator().manual_seed(seed)
        assert len(self.draws) > 1
        assert self.draws == [float(torch.rand((), generator=own)) for _ in self.draws]


class Interrupted(torch.nn.Module):
    def __init__(self, bystander):
        super().__init__()
        self.bystander = bystander

    def forward(self, image):
        self.bystander()
        return image


def test_votes_and_the_draws_of_other_threads_leave_each_other_alone(tmp_path):
    model, bystander = saved(tmp_path / "model.safetensors", CLASSIFIER, 2), Bystander()
    image = np.random.default_rng(0).random((12, 12)) ** 4

    def voted(*first):
        transforms = [*first, RandomAffine(40, (0.3, 0.3))]
        data = ImageData(size=12, channels=1, invert=False, transforms=transforms)
        return sl.Predictor(model, data=data, votes=3)(image).probabilities

    expected = voted()
    torch.manual_seed(5)
    np.testing.assert_array_equal(voted(Interrupted(bystander)), expected)
    bystander.assert_undisturbed(5)


def test_loading_leaves_the_draws_of_other_threads_alone(tmp_path, monkeypatch):
    model, bystander = saved(tmp_path / "model.safetensors", CLASSIFIER, 2), Bystander()
    reset = sl.nn.Linear.reset_parameters
    monkeypatch.setattr(sl.nn.Linear, "reset_parameters", lambda self: (bystander(), reset(self)))
    torch.manual_seed(5)
    sl.load_model(model)
    bystander.assert_undisturbed(5)


def test_predictions_from_threads_are_those_of_one():
    generator = np.random.default_rng(0)
    predictor = sl.Predictor(SCANS, votes=2)
    names = ("intensity", "return_number", "number_of_returns", "red", "green", "blue")
    scans = [
        (generator.uniform(0, 9, (n, 3)), {name: generator.integers(1, 4, n) for name in names})
        for n in range(400, 416)
    ]

    def predict(scan):
        return predictor(scan[0], fields=scan[1]).probabilities

    state = torch.get_rng_state()
    for found, scan in zip(in_threads(predict, scans), scans, strict=True):
        np.testing.assert_array_equal(found, predict(scan))
    assert torch.equal(torch.get_rng_state(), state)


def test_a_folder_is_read_by_its_own_listing(tmp_path, monkeypatch):
    class Listed(ShapeData):
        def input_from_file(self, path):
            if path.parent.name == "first":  # another caller gets its turn
                predictor(tmp_path / "second")
            assert self.finder.listed == path.parent
            return super().input_from_file(path)

    monkeypatch.setattr(Finder, "prepare", lambda finder, root: setattr(finder, "listed", root))
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        np.savetxt(tmp_path / name / "cloud.xyz", np.random.default_rng(0).random((9, 3)))
    model = saved(tmp_path / "model.safetensors", CLASSIFIER, 3)
    predictor = sl.Predictor(model, data=Listed(tmp_path / "first"))
    assert len(predictor(tmp_path / "first")) == 1


def test_threads_load_the_packages_names_one_at_a_time(monkeypatch):
    barrier, import_module = threading.Barrier(2, timeout=0.3), importlib.import_module

    def import_with_another(name):
        with pytest.raises(threading.BrokenBarrierError):
            barrier.wait()
        return import_module(name)

    monkeypatch.setattr(sl, "importlib", SimpleNamespace(import_module=import_with_another))
    assert in_threads(sl.__getattr__, ["Predictor", "load_model"]) == [sl.Predictor, sl.load_model]


FORKING = """
import os, signal, sys, threading
import numpy as np, torch, sparselight as sl

torch.set_num_threads(2)
generator, count = np.random.default_rng(0), 40_000  # enough for torch to use its threads
points = generator.uniform(0, 30, (count, 3))
names = ("intensity", "return_number", "number_of_returns", "red", "green", "blue")
fields = {name: generator.integers(1, 4, count) for name in names}
used, busy = sl.Predictor(sys.argv[1]), sl.Predictor(sys.argv[1])
expected = used(points, fields=fields).probabilities

class Stall:  # keeps a thread inside its first call, where the network is copied
    entered = threading.Event()

    def __deepcopy__(self, memo):
        self.entered.set()
        threading.Event().wait()

busy.network.stall = Stall()
threading.Thread(target=lambda: busy(points, fields=fields), daemon=True).start()
Stall.entered.wait()
for predictor in (lambda: used, lambda: sl.Predictor(sys.argv[1])):
    if not (child := os.fork()):
        signal.alarm(30)
        os._exit(not np.allclose(predictor()(points, fields=fields).probabilities, expected, atol=1e-5))
    assert os.waitpid(child, 0)[1] == 0, "the child hung or differed"
assert torch.get_num_threads() == 2
assert np.array_equal(used(points, fields=fields).probabilities, expected)
"""


@pytest.mark.slow
def test_a_fork_of_a_busy_server_predicts():
    run_python(FORKING, SCANS)
