"""Compiling kernels with the NVRTC that torch's wheel brings. They include no toolkit header."""

import functools
import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import cache
from .variants import Variant

SOURCES = Path(__file__).parent / "kernels"


def image_of(variant: Variant, architecture: int) -> bytes:
    """What the driver loads for a GPU of this architecture, from the cache if it is there."""
    sources = read_sources(variant.family)
    key = repr((nvrtc_version(), architecture, _options(variant, architecture), sources))
    image = cache.read(key)
    if image is None:
        image, _ = compile_variant(variant, architecture)
        cache.write(key, image)
    return image


def compile_variant(
    variant: Variant, architecture: int, extra_options: Sequence[str] = ()
) -> tuple[bytes, str]:
    """The image and the compiler's log."""
    (name, source), *headers = read_sources(variant.family)
    names, texts = map(list, zip(*headers, strict=True))
    options = [option.encode() for option in (*_options(variant, architecture), *extra_options)]
    (program,) = _call("nvrtcCreateProgram", source, name, len(headers), texts, names)
    try:
        (status,) = _nvrtc().nvrtcCompileProgram(program, len(options), options)
        log = _fetch("ProgramLog", program).rstrip(b"\0").decode(errors="replace")
        if status:
            raise RuntimeError(f"NVRTC failed with {status.name}: {log}")
        return _fetch("CUBIN" if architecture in _architectures() else "PTX", program), log
    finally:
        _nvrtc().nvrtcDestroyProgram(program)


def read_sources(family: str) -> list[tuple[bytes, bytes]]:
    """The name and text of a family's file, and then of each header."""
    paths = [SOURCES / f"{family}.cu", *sorted(SOURCES.glob("*.cuh"))]
    return [(path.name.encode(), path.read_bytes()) for path in paths]


def nvrtc_version() -> str:
    return ".".join(map(str, _call("nvrtcVersion")))


def _options(variant: Variant, architecture: int) -> list[str]:
    known = _architectures()
    older = [number for number in known if number < architecture]
    # The driver translates PTX for a GPU that is newer than this NVRTC.
    target = (
        f"compute_{max(older)}" if older and architecture not in known else f"sm_{architecture}"
    )
    return [f"--gpu-architecture={target}", "--std=c++17", "-default-device", *variant.defines]


@functools.cache
def _architectures() -> list[int]:
    (architectures,) = _call("nvrtcGetSupportedArchs")
    return list(architectures)


def _nvrtc() -> Any:
    return importlib.import_module("cuda.bindings.nvrtc")


def _call(name: str, *arguments: Any) -> list[Any]:
    status, *results = getattr(_nvrtc(), name)(*arguments)
    if status:
        raise RuntimeError(f"{name} failed with {status.name}")
    return list(results)


def _fetch(what: str, program: Any) -> bytes:
    (size,) = _call(f"nvrtcGet{what}Size", program)
    buffer = bytearray(size)
    _call(f"nvrtcGet{what}", program, buffer)
    return bytes(buffer)
