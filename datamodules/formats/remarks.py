"""What a reader left out of a file, or took it to mean.

A remark is printed at once, unless a data set is collecting them. That keeps them in its cache, and
prints each kind once for all of its files.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from ..core.errors import note

# A message, and the number of things that were passed over; 0 for a message without a count.
Remark = tuple[str, int]

_collected: ContextVar[list[Remark] | None] = ContextVar("remarks", default=None)
_MAX_LINES = 20


def passed_over(path: Path, count: int, what: str) -> None:
    """Count what a reader leaves out, such as `face(s) with fewer than three corners`."""
    if count:
        _add(path, what, int(count))


def remark(path: Path, words: str) -> None:
    """Note how a reader interpreted a file.

    Files with the same words share a line of output, so leave numbers out.
    """
    _add(path, words, 0)


@contextmanager
def collecting() -> Iterator[list[Remark]]:
    remarks: list[Remark] = []
    token = _collected.set(remarks)
    try:
        yield remarks
    finally:
        _collected.reset(token)


def report(files: Iterable[tuple[Path, Sequence[Remark]]]) -> None:
    paths: dict[str, dict[Path, None]] = {}
    totals: dict[str, int] = {}
    for path, remarks in files:
        for words, count in remarks:
            paths.setdefault(words, {})[path] = None
            totals[words] = totals.get(words, 0) + count
    for words, having in list(paths.items())[:_MAX_LINES]:
        first, others = next(iter(having)), len(having) - 1
        where = f"{first} and {others:,} more file(s)" if others else str(first)
        total = totals[words]
        note(f"Passed over {total:,} {words} in {where}" if total else f"{where}: {words}")
    if len(paths) > _MAX_LINES:
        note(f"{len(paths) - _MAX_LINES:,} more remark(s) on the files are not shown")


def _add(path: Path, words: str, count: int) -> None:
    # The words may quote a name with stray bytes, which no log could be written with.
    new = words.encode(errors="surrogateescape").decode(errors="backslashreplace"), count
    remarks = _collected.get()
    if remarks is None:
        report([(path, [new])])
    else:
        remarks.append(new)
