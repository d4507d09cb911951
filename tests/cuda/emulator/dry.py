"""The emulator for counting: every kernel is launched, but only those that make sites do any work.

The sizes of a network's levels depend on those, and no count depends on the others' results.
"""

from sparselight.ops.cuda import compiler, driver, library
from sparselight.ops.cuda.signatures import SIGNATURES

from . import _compile, build
from . import install as install_emulator

WORKING_FAMILY = "kernel_map"


def install():
    """For the rest of the process."""
    install_emulator()
    compiler.image_of = _image_of  # this also keeps empty kernels out of the cache
    library.set_trial(lambda variant, device: None)
    # As on an H100, and as in a thread that torch has already given its context.
    driver._multiprocessors = lambda number: 132
    driver._call("cuCtxPushCurrent", *driver._call("cuDevicePrimaryCtxRetain", 0))


def _image_of(variant, architecture):
    if variant.family == WORKING_FAMILY:
        return bytes(build(variant, architecture))
    entries = [
        f'extern "C" void enter_{name}(const void*) {{}}' for name in SIGNATURES[variant.family]
    ]
    return bytes(_compile("\n".join(entries), [], []))
