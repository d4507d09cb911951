"""Compiles every variant into the cache, on all cores, so that no stage compiles them in turn."""

import multiprocessing
import sys
from functools import partial

import cuda_target
from known_variants import all_variants
from stage_process import CORES, is_tiny

from sparselight.ops.cuda import compiler, driver


def chosen_variants(architecture, tiny):
    return all_variants(architecture)[:: 12 if tiny else 1]


def problem_with(variant, architecture):
    try:
        compiler.image_of(variant, architecture)
    except RuntimeError as error:
        return f"{variant}: {error}"
    return None


def main(tiny):
    cuda_target.start()
    # Forked before anything asks about the GPU, since CUDA does not survive a fork.
    with multiprocessing.get_context("fork").Pool(CORES) as pool:
        architecture = driver._architecture(0)
        variants = chosen_variants(architecture, tiny)
        print(f"{len(variants)} variants for sm_{architecture}; NVRTC: {compiler.nvrtc_version()}")
        failed = False
        compile_one = partial(problem_with, architecture=architecture)
        for problem in filter(None, pool.imap_unordered(compile_one, variants)):
            print(problem)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(is_tiny()))
