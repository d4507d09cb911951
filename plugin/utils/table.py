"""Tables for the terminal."""

import re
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


def is_share(key: str) -> bool:
    """Whether a metric, with or without its split, is shown in percent."""
    name, _, rest = re.sub("^(train|val|test|noise)/", "", key).partition("/")
    is_of_a_part = re.match(r"(accuracy|mean_iou)$|iou/", rest)  # of a head, or a source of a mix
    return bool(is_of_a_part or {"accuracy", "iou", "macro"} & set(name.split("_")))


def format_value(key: str, value: float) -> str:
    if is_share(key):
        return f"{value:.2%}"
    if abs(value) >= 1000 or key == "parameters":
        return f"{value:,.0f}"
    return f"{value:.3g}" if 0 < abs(value) < 0.001 else f"{value:.4f}"
