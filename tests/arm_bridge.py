"""Runs the CPU backend's kernels in their Arm build, under qemu-user. See `make test-arm`.

Python and torch stay as they are. Each native call goes, with copies of its tensors, through a pipe
to `arm/server.cpp`. So the usual tests compare Arm's results with their usual oracles.
"""

import atexit
import ctypes
import functools
import inspect
import struct
import subprocess
import threading
from pathlib import Path

from sparselight.ops.cpu import library
from sparselight.ops.cpu.signatures import SIGNATURES, parameters

# The first has no dot products, so one that strayed into the portable build would end the server.
PROCESSORS = {"neon": "cortex-a72", "neon_dot": "neoverse-n1"}
INTEGER, DOUBLE, INPUT, RESULT, PENDING = range(5)

called = set()  # the names of the entry points that have run


class Server:
    """Stands in for a loaded library."""

    def __init__(self, folder, isa, processor):
        emulator = ["qemu-aarch64", "-cpu", processor, "-L", "/usr/aarch64-linux-gnu"]
        command = [*emulator, Path(folder, "server"), Path(folder, f"kernels_{isa}.so")]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._lock = threading.Lock()
        atexit.register(self._process.communicate)
        for name in SIGNATURES:
            setattr(self, f"sl_{name}", functools.partial(self._call, name))

    def sl_processor_features(self):
        return self._exchange("processor_features", [], [])

    def _call(self, name, *values):
        # The caller, `library.call`, passes addresses. Only its tensors tell their sizes.
        caller = inspect.currentframe().f_back.f_locals
        inputs, values = iter(caller["readable"]), iter(values)
        words, results = [], []
        for (kind, _), given in zip(parameters(name), caller["arguments"], strict=True):
            value = next(values)
            if kind == "double":
                words.append(struct.pack("qd", DOUBLE, value))
            elif kind == "int" or value is None:
                words.append(struct.pack("qq", INTEGER, value or 0))
            elif kind == "pending":
                words.append(struct.pack("qq", PENDING, ctypes.addressof(value)))
                results.append((ctypes.addressof(value), 8))
            elif kind == "table":
                words.append(struct.pack("qq", INPUT, len(value)) + value)
            elif kind.endswith("!"):
                words.append(_buffer(RESULT, value, given.nbytes))
                results.append((value, given.nbytes))
            else:
                words.append(_buffer(INPUT, value, next(inputs).nbytes))
            if kind == "plan":
                words.append(struct.pack("qq", INTEGER, next(values)))
        called.add(name)
        return self._exchange(name, [*words, struct.pack("qq", INTEGER, next(values))], results)

    def _exchange(self, name, words, results):
        symbol, process = f"sl_{name}".encode(), self._process
        request = [struct.pack("q", len(symbol)), symbol, struct.pack("q", len(words)), *words]
        with self._lock:
            process.stdin.writelines(request)
            process.stdin.flush()
            status = process.stdout.read(8)
            assert status, f"Arm's {name} ended the server with the status {process.wait()}"
            for address, size in results:
                ctypes.memmove(address, process.stdout.read(size), size)
        return struct.unpack("q", status)[0]


def _buffer(kind, address, size):
    return struct.pack("qq", kind, size) + ctypes.string_at(address, size)


def install(folder):
    library.available_isas = lambda: tuple(PROCESSORS)
    library._load = functools.cache(lambda isa: Server(folder, isa, PROCESSORS[isa]))
