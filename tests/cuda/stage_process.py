"""Running a stage as a process, and what that process and its runner agree on."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

SKIPPED = 77  # the exit status of a stage that lacks a tool
CACHE_VARIABLE = "SPARSELIGHT_TEST_CACHE"  # names the folder of compiled kernels that stages share
CORES = len(os.sched_getaffinity(0))

_POLL_SECONDS = 0.2
_TRACEBACK_SECONDS = 2


@dataclass
class Result:
    status: str = "not run"
    seconds: float = 0
    output: str = ""

    @property
    def is_failure(self):
        return self.status not in ("passed", "skipped")


def is_tiny():
    """Read a stage's own command line."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--tiny", action="store_true")
    return parser.parse_args().tiny


def skip(missing, remedy):
    print(f"Skipped, since {missing} is missing. To get it: {remedy}")
    sys.exit(SKIPPED)


def run_stage(command, limit, result, on_output, **options):
    """Run for at most `limit` seconds. `result` is kept up to date, also if this is interrupted."""
    start = time.monotonic()
    result.status = "running"
    # A file, unlike a pipe, never blocks the stage and is not held open by a stray child.
    with tempfile.NamedTemporaryFile("ab") as log, open(log.name, errors="replace") as reader:

        def catch_up():
            result.seconds = time.monotonic() - start
            if text := reader.read():
                result.output += text
                on_output(text)

        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        process = subprocess.Popen(command, start_new_session=True, **streams, **options)
        try:
            while process.poll() is None and result.seconds < limit:
                time.sleep(_POLL_SECONDS)
                catch_up()
            result.status = _status(process.poll())
        finally:
            if result.status == "running":
                result.status = "interrupted"
            _stop_group(process)
            catch_up()


def _status(code):
    names = {None: "timed out", 0: "passed", SKIPPED: "skipped"}
    return names.get(code, f"failed with status {code}")


def _stop_group(process):
    with suppress(ProcessLookupError):
        try:
            if process.poll() is None:
                # Under PYTHONFAULTHANDLER, each Python then prints where its threads are.
                os.killpg(process.pid, signal.SIGABRT)
                time.sleep(_TRACEBACK_SECONDS)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
