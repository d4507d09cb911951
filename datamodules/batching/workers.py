"""How many processes prepare batches, for `num_workers=auto`."""

import multiprocessing
import os
import shutil
import sys
from typing import NamedTuple

import torch

_MOST_WORKERS = 8
_BATCHES_PER_WORKER = 4  # fewer do not pay for starting one, which happens at each epoch
# Batches travel through shared memory, of which a container may have only 64 MB.
_SHARED_BYTES_PER_WORKER = 2**29
_SHARED_FOLDER = "/dev/shm"


class Resources(NamedTuple):
    """What one process of a run may use.

    Attributes:
        threads: torch's.
        shared_bytes: of free shared memory; 0 where no worker can be forked.
    """

    cores: int
    threads: int
    shared_bytes: int

    @staticmethod
    def here(ranks: int) -> "Resources":
        """Find this process's share of a machine that runs so many ranks."""
        threads = torch.get_num_threads()
        # Only a forked worker starts quickly, and asks nothing of the user's main module.
        if sys.platform != "linux" or multiprocessing.current_process().daemon:
            return Resources(1, threads, 0)
        cores = min(len(os.sched_getaffinity(0)), (os.cpu_count() or 1) // ranks)
        can_share = os.access(_SHARED_FOLDER, os.W_OK)
        free = shutil.disk_usage(_SHARED_FOLDER).free if can_share else 0
        return Resources(cores, threads, free // ranks)

    def workers_for(self, device: torch.device, batches: int) -> int:
        """Choose the number for a loader of so many batches.

        An accelerator leaves all cores but one idle. On a CPU a worker takes time from the
        network, and feeds about four of its threads.

        >>> machine = Resources(cores=8, threads=4, shared_bytes=2**34)
        >>> [machine.workers_for(torch.device(kind), 100) for kind in ("cuda", "cpu")]
        [7, 1]
        """
        if device.type != "cpu":
            wanted = self.cores - 1
        elif self.cores > self.threads or self.threads >= 8:  # so many would mostly wait
            wanted = self.threads // 4
        else:
            wanted = 0
        room = self.shared_bytes // _SHARED_BYTES_PER_WORKER
        return max(min(wanted, batches // _BATCHES_PER_WORKER, room, _MOST_WORKERS), 0)
