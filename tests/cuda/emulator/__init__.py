"""Runs the CUDA backend on CPU tensors: its own kernel source, launcher and Python code.

Only the compiler, the driver library and what torch says about a GPU are replaced.
"""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
from pathlib import Path

import torch

from sparselight.ops.cuda import compiler, driver

HERE = Path(__file__).parent
BUILD = HERE.parents[2] / "build" / "emulator"
IS_SANITIZED = hasattr(ctypes.CDLL(None), "__asan_init")
# So few that tests of a few thousand sites meet tall tiles and low ones, whole and split.
MULTIPROCESSORS = 4

# AddressSanitizer cannot follow the fibers' stacks; the bounds check covers arrays on them.
_SANITIZE = [
    "-fsanitize=address,alignment,bounds,shift,signed-integer-overflow,integer-divide-by-zero",
    "-fno-sanitize-recover=all",
    "--param=asan-stack=0",
]
_KERNEL_FLAGS = ["-Og", "-g1", "-fno-strict-aliasing", "-Wno-unknown-pragmas", "-fno-gnu-unique"]


def install():
    """For the rest of the process, since a loaded libcuda.so.1 cannot be taken back."""
    stand_in()  # before torch can load a real driver under the same name
    assert not torch.cuda.is_available()
    compiler.compile_variant = lambda *target: (bytes(build(*target)), "")
    compiler.nvrtc_version = lambda: f"emulator, sanitized={IS_SANITIZED}"
    driver.ordinal = lambda device: 0
    driver.current_stream = lambda device: 0
    driver._architecture = lambda number: 80
    driver._multiprocessors = lambda number: MULTIPROCESSORS


@functools.cache
def stand_in():
    source = "".join(f'#include "{path.name}"\n' for path in sorted(HERE.glob("*.cpp")))
    flags = ["-O3", "-fcf-protection=none", "-Wl,-soname,libcuda.so.1", "-ldl"]
    return ctypes.CDLL(_compile(source, flags, HERE.glob("*.cpp")), ctypes.RTLD_GLOBAL)


def build(variant, architecture):
    """A variant as a shared library, with an entry point for each kernel."""
    main = compiler.SOURCES / f"{variant.family}.cu"
    included = [main.parent / name for name in re.findall(r'#include "(.+)"', main.read_text())]
    names = re.findall(r"\nKERNEL (\w+)\(", "".join(map(Path.read_text, [main, *included])))
    entries = [f'extern "C" void enter_{n}(const void* a) {{ enter({n}, a); }}' for n in names]
    source = "\n".join([f'#include "{main}"', *entries])
    flags = [*_KERNEL_FLAGS, *variant.defines, *(_SANITIZE if IS_SANITIZED else [])]
    if variant.tile:  # nothing else differs between architectures
        flags.append(f"-D__CUDA_ARCH__={architecture}0")
    return _compile(source, flags, [main, *main.parent.glob("*.cuh")])


def _compile(source, flags, inputs):
    texts = [path.read_text() for path in (*sorted(inputs), HERE / "ptx.cuh", HERE / "runtime.h")]
    result = BUILD / f"{hashlib.sha256(repr((source, flags, texts)).encode()).hexdigest()}.so"
    if not result.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        draft = result.with_suffix(f".{os.getpid()}")
        command = ["c++", "-std=c++17", "-shared", "-fPIC", "-Wall", "-Werror", f"-I{HERE}"]
        finished = subprocess.run(
            [*command, "-xc++", "-", *flags, "-o", draft],
            input=source,
            text=True,
            capture_output=True,
            env={name: value for name, value in os.environ.items() if name != "LD_PRELOAD"},
        )
        if finished.returncode:
            raise RuntimeError(f"the host compiler failed: {finished.stderr}")
        draft.replace(result)
    return result
