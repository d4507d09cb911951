"""How a run's processes agree on things before Lightning has joined them."""

import functools
import json
import os
import time
from typing import Any

from torch import distributed

from ...utils.errors import RunError


class Meeting:
    """Every process makes the same calls, in the same order."""

    def __init__(self, address: str, port: int, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        host = f"[{address}]" if ":" in address else address
        try:
            store, _, _ = next(distributed.rendezvous(f"tcp://{host}:{port}", rank, size))
        except distributed.DistError as error:
            raise RunError(
                f"rank {rank} of {size} could not meet the others at {host}:{port}: "
                f"{str(error).splitlines()[0]}"
            ) from error
        # Under torchrun the store is the agent's, and outlives a restart.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._store = distributed.PrefixStore(f"sparselight/{attempt}", store)
        self._rounds = 0

    def gather(self, value: Any) -> list[Any]:
        """Each process's plain value, by rank. It waits as long as the slowest one needs."""
        self._rounds += 1
        values, receipts = (
            [f"{self._rounds}/{what}/{rank}" for rank in range(self.size)]
            for what in ("value", "receipt")
        )
        try:
            self._store.set(values[self.rank], json.dumps(value))
            self._wait_for(values)
            gathered = [json.loads(self._store.get(key)) for key in values]
            self._store.set(receipts[self.rank], "")
            if self.rank == 0:  # it holds the store, so must not end before all have read
                self._wait_for(receipts)
        except distributed.DistError as error:
            raise RunError(f"rank {self.rank} lost touch with the first rank") from error
        return gathered

    def _wait_for(self, keys: list[str]) -> None:
        # The store's own wait has a time limit, and is deaf to Ctrl-C.
        pause = 0.001
        while not self._store.check(keys):
            time.sleep(pause)
            pause = min(2 * pause, 0.5)


# A process meets the others once, however many runs they carry out.
meeting_at = functools.cache(Meeting)
