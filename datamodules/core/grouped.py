"""Numbering the distinct rows of a table, and summing by those numbers."""

import math

import numpy as np

from .samples import Array


def number_rows(rows: Array) -> tuple[Array, Array]:
    """Give a place of each distinct row of whole numbers, in sorted order, and each row's number.

    >>> number_rows(np.array([[5, 1], [2, 9], [5, 1]]))
    (array([1, 0]), array([1, 0, 1]))
    """
    keys = rows
    sides = [float(np.ptp(axis)) + 1 for axis in rows.T] if len(rows) else [math.inf]
    if math.prod(sides) < 2**53:  # one key sorts many times as fast, but strays leave no room
        keys = np.zeros(len(rows))
        for axis, side in zip(rows.T, sides, strict=True):
            keys = keys * side + (axis - axis.min())
    _, firsts, numbers = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return firsts, numbers.ravel()


def sums_by_number(numbers: Array, values: Array, count: int) -> Array:
    """Add up the `[n, k]` values that have each number below `count`."""
    return np.column_stack([np.bincount(numbers, column, count) for column in values.T])


def maxima_by_number(numbers: Array, values: Array) -> Array:
    """Give the greatest of the `[n, k]` values that have each number. No number may be skipped."""
    order = np.argsort(numbers, kind="stable")
    starts = np.flatnonzero(np.diff(numbers[order], prepend=-1))
    maxima = [np.maximum.reduceat(column[order], starts) for column in values.T]
    return np.column_stack(maxima)


def sum_by_row(rows: Array, values: Array) -> tuple[Array, Array]:
    """Give the distinct rows in sorted order, and the sum of the `[n, k]` values of each."""
    firsts, numbers = number_rows(rows)
    return rows[firsts], sums_by_number(numbers, values, len(firsts))
