import pytest
import torch

from helpers import sparse
from sparselight.datamodules import Batch
from sparselight.utils import nested


def test_cast_keeps_integers_sharing_and_container_types():
    shared = torch.ones(2)
    cast = nested.cast(
        {
            "a": [shared, shared],
            "batch": Batch(sparse([[0, 0]], [1]), torch.ones(1).long()),
            "n": 3,
        },
        torch.float64,
    )
    assert cast["a"][0] is cast["a"][1]
    assert (cast["a"][0].dtype, cast["batch"].inputs.dtype, cast["batch"].targets.dtype) == (
        torch.float64,
        torch.float64,
        torch.int64,
    )
    assert (cast["n"], shared.dtype) == (3, torch.float32)


def test_resize_creates_missing_entries_and_drops_surplus_ones():
    kept = torch.ones(1)
    resized = nested.resize(
        {"a": kept, "surplus": torch.ones(1)}, {"a": [torch.ones(2, 3), torch.ones(4).double()]}
    )
    assert list(resized) == ["a"]
    assert resized["a"][0] is kept
    assert [(t.shape, t.dtype) for t in resized["a"]] == [
        ((2, 3), torch.float32),
        ((4,), torch.float64),
    ]


def test_fill_add_and_copy():
    tree = {"a": [torch.tensor([1.0, 2.0])]}
    twin = nested.copy(tree)
    assert nested.add(tree, {"a": [torch.tensor([4.0, 6.0])]}, 0.5)["a"][0].tolist() == [3, 5]
    assert nested.copy(twin, into=nested.fill(tree, 0))["a"][0].tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"no tensor at \['b'\]"):
        nested.add(tree, {"a": [torch.ones(2)], "b": torch.ones(1)})
    assert tree["a"][0].tolist() == [1, 2]
    with pytest.raises(TypeError, match="got str"):
        nested.fill(["text"], 0)
