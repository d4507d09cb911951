"""usage: sparselight doctor

Prints the versions, the processor's instruction set and the GPUs, and checks each compiled backend
against the reference backend. The exit status is 1 if a check fails.
"""

import platform
import warnings
from collections.abc import Iterator, Sequence
from importlib import metadata

import torch

from sparselight.ops.common.precision import FLOAT_TYPES
from sparselight.ops.cpu import library as cpu_library
from sparselight.ops.cuda import cache, compiler
from sparselight.ops.cuda import library as cuda_library
from sparselight.ops.reference.self_check import CHECKS, Case, Check, compare, int8_convolution
from sparselight.ops.runtime.dispatch import BACKENDS, default_backend

from .. import __version__
from ..utils.errors import ConfigError
from ..utils.table import format_table

_PACKAGES = ("pytorch-lightning", "hydra-core", "numpy", "cuda-bindings")
_CHANNELS = 24
_CASES = [Case(dtype, _CHANNELS, groups) for dtype in FLOAT_TYPES for groups in (1, _CHANNELS)]


def run(arguments: Sequence[str]) -> int:
    if arguments:
        raise ConfigError(f"doctor takes no arguments, got {arguments[0]!r}")
    gpus = _gpus()
    print(format_table([*_versions(), ("CPU", _describe_cpu()), *_describe_gpus(gpus)], 2))
    is_healthy = True
    for device in (torch.device("cpu"), *gpus):
        backend = default_backend(device)
        if backend == "reference":
            print(f"\n{device} uses the reference backend.")
            continue
        print(f"\nThe {backend} backend on {device}, against the reference:", flush=True)
        problems = {
            name: _problem(check, _CASES, backend, device) for name, check in CHECKS.items()
        }
        if backend == "cpu":
            problems["int8"] = _problem(int8_convolution, _CASES[:1], backend, device)
        if backend == "cuda":
            # A family that was replaced by the reference agrees with it, but is not well.
            problems |= cuda_library.failures(device)
        rows = [(f"  {name}", f"FAILED: {why}" if why else "ok") for name, why in problems.items()]
        print(format_table(rows, 2))
        is_healthy &= not any(problems.values())
    return 0 if is_healthy else 1


def _gpus() -> list[torch.device]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [torch.device("cuda", number) for number in range(count)]


def _versions() -> Iterator[tuple[str, str]]:
    yield "sparselight", __version__
    yield "Python", f"{platform.python_version()} on {platform.system()}"
    yield "torch", str(torch.__version__)
    for package in _PACKAGES:
        try:
            yield package, metadata.version(package)
        except metadata.PackageNotFoundError:
            yield package, "not installed"


def _describe_cpu() -> str:
    try:
        isa = f"{cpu_library.active_isa()} (can run {', '.join(cpu_library.available_isas())})"
    except (RuntimeError, ValueError) as error:
        isa = str(error)
    return f"{platform.machine()}, {isa}, threads: {torch.get_num_threads()}"


def _describe_gpus(gpus: Sequence[torch.device]) -> Iterator[tuple[str, str]]:
    if not gpus:
        yield "GPU", "none found" if torch.version.cuda else "none: this torch has no CUDA"
        return
    for device in gpus:
        gpu = torch.cuda.get_device_properties(device)
        memory = gpu.total_memory / 2**30
        yield str(device), f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {memory:.0f} GiB"
    try:
        yield "NVRTC", f"{compiler.nvrtc_version()}, caching in {cache.folder()}"
    except (ImportError, OSError, RuntimeError) as error:
        yield "NVRTC", str(error)


def _problem(check: Check, cases: Sequence[Case], backend: str, device: torch.device) -> str | None:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "sparselight's CUDA")
            for case in cases:
                compare(check, BACKENDS[backend], device, case)
    except (RuntimeError, ValueError) as error:
        return str(error)
    return None
