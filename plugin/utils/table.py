"""Tables for the terminal."""

from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """Align the first `text_columns` to the left and the rest, which hold numbers, to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(
            cell.ljust(width) if column < text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )
    return "\n".join(lines)
