"""The expected values were recorded from spconv 2.3.8 on the CPU, in coordinate order."""

import math

import pytest
import torch

import sparselight as sl
from sparselight import ops
from sparselight.nn import weight_from_spconv


def weight(*shape, **options):
    return weight_from_spconv(
        (torch.arange(math.prod(shape)) * 5.0 % 11 - 5).view(shape), **options
    )


def down(x):
    return ops.conv(x, weight(3, 2, 2, 2), stride=2)


@pytest.mark.parametrize(
    ("layer", "recorded"),
    [
        (
            lambda x: ops.submanifold_conv(x, weight(3, 3, 3, 2)),
            [[0, 6, 1], [3, -24, 4], [-11, 21, 9], [23, 15, -15], [-2, -4, 5]],
        ),
        (
            lambda x: ops.submanifold_conv(x, weight(3, 1, 1, 2)),
            [[11, -4, -8], [-1, 4, -2], [-13, 12, 4], [-18, -8, 24], [5, 0, -5]],
        ),
        (lambda x: ops.conv(x, weight(3, 1, 1, 2, strided=True), stride=2), [[10, -9, -6]]),
        (down, [[6, 5, -7], [22, 14, -16], [-3, 1, 5]]),
        (
            lambda x: ops.conv_transpose(down(x), weight(2, 2, 2, 3, transposed=True), stride=2),
            [[-65, 32], [28, -7], [16, -19], [66, 12], [-12, -8]],
        ),
        (
            lambda x: ops.conv_transpose(
                x, weight(3, 1, 2, 2, transposed=True), stride=(1, 2), generative=True
            ),
            [
                [10, -6, 0],
                [-9, -3, 3],
                [0, -2, -4],
                [-1, -3, -5],
                [-10, 2, -8],
                [7, -3, -13],
                [-20, 20, 16],
                [22, 18, 14],
                [5, -4, -2],
                [-5, -3, -1],
            ],
        ),
    ],
)
def test_converted_weights_give_spconvs_results(layer, recorded):
    coords = torch.tensor([[0, 0, 0], [0, 0, 1], [0, 1, 1], [0, 2, 1], [0, 3, 3]])
    x = sl.SparseTensor((torch.arange(10.0) % 7 - 2).view(5, 2), coords, [4, 4], 1)
    assert layer(x).features.tolist() == recorded
