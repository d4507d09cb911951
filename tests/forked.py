"""Python processes that start in a second, forked from one that has imported Lightning already."""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
# Not sparselight: a process forked after importing it runs the kernels on one thread.
_CONTEXT.set_forkserver_preload(
    [
        "lightning",
        "pytorch_lightning",
        "hydra",
        "matplotlib.figure",
        "torch.utils.tensorboard",
        "torch._dynamo",
    ]
)


class Forked:
    """The part of `subprocess.Popen` that is needed here, for `python -m MODULE ...`.

    Each leads its own process group, as a shell's foreground command does. What a library read
    from the environment on import is not read again.
    """

    def __init__(self, command, env=None, stdin=None, stdout=None, stderr=None):
        assert command[1] == "-m"
        if stdout is None:
            handle, name = tempfile.mkstemp(".log", dir=Path.cwd().parent)
            os.close(handle)
        self.log = Path(name if stdout is None else stdout.name).absolute()
        reader, writer = _CONTEXT.Pipe(duplex=False)
        arguments = (command[2:], dict(env or os.environ), os.getcwd(), self.log, reader)
        self._process = _CONTEXT.Process(target=_run, args=arguments)
        self._process.start()
        self.pid, self.stdin = self._process.pid, os.fdopen(os.dup(writer.fileno()), "wb")
        reader.close()
        writer.close()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.log.read_text()[-4000:], timeout)
        return self.returncode

    def communicate(self, timeout=None):
        self.wait(timeout)
        self.stdin.close()
        return self.log.read_text(), None

    def kill(self):
        self._process.kill()


def _run(words, environment, folder, log, reader):
    os.setpgrp()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    multiprocessing.set_start_method("fork", force=True)  # Linux's own, for loader workers
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(reader.fileno(), 0)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    sys.argv = list(words)
    runpy.run_module(words[0], run_name="__main__", alter_sys=True)
