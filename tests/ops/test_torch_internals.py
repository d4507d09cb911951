"""Each private part of torch that the operators use still answers as they expect."""

import ast
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

from helpers import Recorder
from sparselight.ops.common import torch_internals as internals

pytestmark = pytest.mark.cpu_tensors

OPS = Path(__file__).parents[2] / "ops"


def answer_inside(run, question):
    """The answer to `question(x)` inside a function of `x` that `run(function, x)` calls."""
    answers = []

    def function(x):
        answers.append(question(x))
        return x.sin().sum()

    run(function, torch.ones(2, requires_grad=True))
    return answers[0]


def answer_in_backward(output, question):
    """The answer to `question()` while the node that made `output` runs."""
    answers = []
    output.grad_fn.register_prehook(lambda _: answers.append(question()))
    output.backward()
    return answers[0]


def under_grad(function, x):
    torch.func.grad(function)(x)


def new_output():
    return torch.ones((), requires_grad=True).sin()


def test_any_requires_grad():
    others = (torch.ones(1), None, 3, "cpu")
    assert not internals.any_requires_grad(others)
    assert internals.any_requires_grad((*others, torch.ones(1, requires_grad=True)))


def test_in_dispatch_mode():
    assert not internals.in_dispatch_mode()
    with Recorder():
        assert internals.in_dispatch_mode()


def test_in_proxy_or_fake_mode():
    with Recorder():
        assert not internals.in_proxy_or_fake_mode()
    with torch._subclasses.FakeTensorMode():
        assert internals.in_proxy_or_fake_mode()
    assert answer_inside(lambda f, x: make_fx(f)(x), lambda _: internals.in_proxy_or_fake_mode())


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_is_intercepted():
    for watching in (forward_ad.dual_level, Recorder):
        with watching():
            assert internals.is_intercepted()
    for run in (under_grad, lambda f, x: torch.jit.trace(f, x, check_trace=False)):
        assert answer_inside(run, lambda _: internals.is_intercepted())
    assert not internals.is_intercepted()


def test_version_of():
    tensor = torch.ones(2)
    assert internals.version_of(tensor) < internals.version_of(tensor.add_(1))
    with torch.inference_mode():
        assert internals.version_of(torch.ones(2)) == 0


def test_outside_inference():
    with torch.inference_mode():
        with internals.outside_inference():
            assert not torch.ones(1).is_inference()
        assert torch.ones(1).is_inference()
        assert not torch.is_grad_enabled()


def test_bare_apply():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: -grad)

    x = torch.ones((), requires_grad=True)
    internals.bare_apply(Reversed)(x).backward()
    assert x.grad == -1


def test_in_func_transform():
    assert answer_inside(under_grad, lambda _: internals.in_func_transform())
    assert not internals.in_func_transform()


def test_is_func_wrapper():
    assert answer_inside(under_grad, internals.is_func_wrapper)
    assert not internals.is_func_wrapper(torch.ones(1))


def test_backward_pass_id():
    first, second = (answer_in_backward(new_output(), internals.backward_pass_id) for _ in range(2))
    assert len({first, second, internals.NO_BACKWARD_PASS}) == 3
    assert internals.backward_pass_id() == internals.NO_BACKWARD_PASS


def test_next_node_number():
    before = internals.next_node_number()
    assert internals.next_node_number() == before
    new_output()
    assert internals.next_node_number() == before + 1


def test_running_node_number():
    expected = internals.next_node_number()
    assert answer_in_backward(new_output(), internals.running_node_number) == expected
    assert internals.running_node_number() is None


def test_in_checkpoint():
    assert answer_inside(
        lambda f, x: checkpoint(f, x, use_reentrant=False), lambda _: internals.in_checkpoint()
    )
    assert not internals.in_checkpoint()
    with torch.autograd.graph.save_on_cpu():
        assert not internals.in_checkpoint()


@pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of torch")
def test_current_stream():
    assert internals.current_stream.__name__ == "_cuda_getCurrentRawStream"
    if torch.cuda.is_available():
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            assert internals.current_stream(stream.device.index) == stream.cuda_stream


def test_no_other_module_reads_a_private_attribute_of_torch():
    found = [
        f"{path.name}: {ast.unparse(node)}"
        for path in OPS.rglob("*.py")
        if path.name != "torch_internals.py"
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.endswith("__")
        and ast.unparse(node).startswith(("torch.", "forward_ad.", "distributed."))
    ]
    assert found == []
