"""`sparselight doctor`."""

import re
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from cuda_harness import DEVICE, fresh_device, needs_emulator, needs_kernels, on_device

import sparselight as sl
from sparselight.cli import doctor, main
from sparselight.ops import cpu
from sparselight.ops.cuda import compiler, library


@pytest.fixture
def no_gpus(monkeypatch):
    monkeypatch.setattr(doctor, "_gpus", list)


def test_doctor_names_the_versions_and_passes_the_cpu(no_gpus, capsys):
    assert main(["doctor"]) == 0
    printed = capsys.readouterr().out
    for fact in (sl.__version__, torch.__version__, cpu.library.active_isa(), "cpu backend"):
        assert fact in printed
    assert printed.count(" ok\n") == 7
    with pytest.raises(ValueError, match="takes no arguments"):
        doctor.run(["now"])


def test_doctor_reports_a_wrong_kernel(no_gpus, capsys, monkeypatch):
    sum_pool = cpu.sum_pool
    monkeypatch.setattr(cpu, "sum_pool", lambda *arguments: sum_pool(*arguments) * 1.001)
    assert main(["doctor"]) == 1
    assert re.findall(r"(\w+) +FAILED: .*differs", capsys.readouterr().out) == ["pooling"]


@pytest.fixture
def doctor_sees_the_kernels(monkeypatch):
    if DEVICE.type == "cpu":
        gpu = SimpleNamespace(name="Emulator", major=8, minor=0, total_memory=2**33)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gpu)
        monkeypatch.setattr(doctor, "default_backend", lambda device: "cuda")
    monkeypatch.setattr(doctor, "_gpus", lambda: [DEVICE])
    with fresh_device(), on_device():
        yield


@needs_kernels
def test_doctor_passes_the_gpu(doctor_sees_the_kernels, capsys):
    assert main(["doctor"]) == 0
    assert re.search(r"(?s)sm_\d+, \d+ GiB.*NVRTC.*The cuda backend", capsys.readouterr().out)
    assert len(library._trusted) > 20


@needs_emulator
def test_doctor_does_not_take_a_fallback_for_health(doctor_sees_the_kernels, capsys, monkeypatch):
    monkeypatch.delenv(library.STRICT_VARIABLE)
    monkeypatch.setattr(compiler, "image_of", mock.Mock(return_value=b"not an image"))
    assert main(["doctor"]) == 1
    assert re.search(r"depthwise +FAILED: .*INVALID_IMAGE", capsys.readouterr().out)
