"""No Python input takes a kernel outside its arguments' memory."""

import re
from contextlib import suppress
from pathlib import Path

import pytest
import torch

import sparselight as sl
from helpers import CUDA_MODE, Recorder, convolve_in_int8, random_sparse
from sparselight import ops

pytestmark = pytest.mark.skipif(bool(CUDA_MODE), reason="it is about the CPU backend")

SOURCES = Path(__file__).parents[2] / "ops/cpu/csrc"
ERRORS = (ValueError, TypeError, RuntimeError)
KIND_OF = {
    "int64_t": {"int"},
    "double": {"double"},
    "void*": {"real*", "any*"},
    "float*": {"float*"},
    "double*": {"double*"},
    "BFloat16*": {"bfloat16*"},
    "int64_t*": {"table", "int64*"},
    "int32_t*": {"int32*"},
    "Key*": {"table", "int64*"},
    "Axis*": {"table"},
    "Pending*": {"pending"},
    "Plan": {"plan"},
}


def declarations():
    text = "".join(path.read_text() for path in sorted(SOURCES.iterdir())).replace("\\\n", "")
    text = text.replace(
        "SL_NORM_ARGUMENTS,", re.search("#define SL_NORM_ARGUMENTS(.*)", text)[1] + ","
    )
    for name, listed in re.findall(r"SL_EXPORT \w+ sl_(\w+)\((.*?)\)", text, re.DOTALL):
        listed = re.sub(r"\s+", " ", listed).replace("const ", "").replace(" *", "* ")
        listed = listed.replace("void* plan_memory, int64_t plan_bytes", "Plan plan")
        yield name, [parameter.split() for parameter in listed.split(",") if parameter]


def test_the_signatures_are_those_of_the_sources():
    from sparselight.ops.cpu.signatures import SIGNATURES, parameters

    declared = dict(declarations())
    assert declared.pop("processor_features") == []
    assert declared.keys() == SIGNATURES.keys()
    for name, (*theirs, threads) in declared.items():
        assert threads[0] == "int64_t"
        for (kind, label), (c_type, c_name) in zip(parameters(name), theirs, strict=True):
            assert kind.rstrip("?!") in KIND_OF[c_type], (name, label)
            assert label == c_name or kind == "pending"


def network():
    return sl.nn.Sequential(
        sl.nn.SubmanifoldConv(3, 4, dim=2),
        sl.nn.BatchNorm(4),
        sl.nn.Residual(sl.nn.SubmanifoldConv(4, 4, dim=2)),
        sl.nn.ReLU(),
        sl.nn.BatchNorm(4),
        sl.nn.SubmanifoldConv(4, 16, dim=2),
        sl.nn.SubmanifoldConv(16, 4, dim=2),
        sl.nn.LocalResponseNorm(),
        sl.nn.MaxPool(2),
    )


SPOILERS = {
    "fewer rows": lambda tensor: tensor[:1].clone(),
    "fewer columns": lambda tensor: (tensor[:, :1] if tensor.dim() > 1 else tensor[:1]).clone(),
    "another type": lambda tensor: (
        tensor.double() if tensor.is_floating_point() else tensor.short()
    ),
    "flat": lambda tensor: tensor.flatten()[:3].clone(),
}


def spoilable(tensor):
    return isinstance(tensor, torch.Tensor) and tensor.numel() > 3


@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
def test_a_saved_tensor_that_was_swapped_is_an_error(spoil):
    def backward(spoilt):
        saved = []

        def pack(tensor):
            saved.append(tensor)
            return len(saved) - 1

        def unpack(index):
            return spoil(saved[index]) if index == spoilt else saved[index]

        with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
            y = model(x)
        return saved, torch.autograd.grad(y.features.sum(), [x.features, *model.parameters()])

    model, x = network(), random_sparse((12, 12), 3)
    saved, expected = backward(None)
    unread = 0
    for index, tensor in enumerate(saved):
        if spoilable(tensor) and (spoil(tensor).shape, spoil(tensor).dtype) != (
            tensor.shape,
            tensor.dtype,
        ):
            with suppress(*ERRORS):
                assert all(map(torch.equal, backward(index)[1], expected))
                unread += 1
    assert unread <= 2  # the last convolution's backward follows only its reversed plan


def test_registered_operators_survive_any_one_wrong_argument():
    """A traced graph calls them with whatever it is given. The sanitized build sees any overrun."""
    with Recorder() as recorder:
        y = ops.avg_pool(network()(random_sparse((12, 12), 3)), 2)
        y = ops.submanifold_conv(y, torch.ones(2, y.features.shape[1], 3, 3))
        ops.max_pool(y, 2, gradient_to_ties=True).features.sum().backward()
        convolve_in_int8()
    assert len(recorder.calls) == len(list(torch.ops.sparselight))
    for function, arguments in recorder.calls.items():
        refusals = 0
        for place, argument in enumerate(arguments):
            wrong = [0, -1, 100_000] if type(argument) is int else []
            if spoilable(argument):
                wrong = [spoil(argument.detach()) for spoil in SPOILERS.values()]
                wrong += [torch.zeros_like(argument), argument.detach()[:0], argument.detach()[1:]]
            for value in wrong:
                try:
                    function(*arguments[:place], value, *arguments[place + 1 :])
                except ERRORS:
                    refusals += 1
        assert refusals, function


@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
@pytest.mark.parametrize("stride", [1, 2])
def test_coords_that_were_swapped_are_an_error(spoil, stride):
    x = random_sparse((12, 12), 3)
    x.coords.data = spoil(x.coords)
    weight = torch.ones(1, 3, 3, 3)
    with pytest.raises(ValueError, match="read only"):
        ops.submanifold_conv(x, weight) if stride == 1 else ops.conv(x, weight, stride=2)


@pytest.mark.parametrize("size", [0, 8])
def test_a_weight_whose_memory_was_released_is_an_error(size):
    """Sharded training frees a parameter's storage in this way."""
    weight = torch.ones(4, 3, 3, 3)
    weight.untyped_storage().resize_(size)
    try:
        with pytest.raises(ValueError, match="freed or shrunk"):
            ops.submanifold_conv(random_sparse((6, 6), 3), weight)
    finally:
        weight.untyped_storage().resize_(weight.nbytes)  # a failure's report would print it


@pytest.mark.parametrize("most", [1, 40, 2**62])
def test_coords_that_were_overwritten_keep_the_kernels_in_bounds(most):
    """The results mean nothing. The sanitized build sees any overrun."""
    x = random_sparse((60, 60), 3, 0.8)
    x.coords.random_(-most, most)
    assert ops.submanifold_conv(x, torch.ones(2, 3, 3, 3)).features.isfinite().all()
