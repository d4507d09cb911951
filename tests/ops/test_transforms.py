"""Under each of torch's transforms an operator is right, or says what is supported."""

import io
import threading

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import sparselight as sl
from helpers import CUDA_MODE, DEVICE, assert_close, at_sites, densify, random_sparse
from sparselight import ops
from sparselight.ops.runtime.dispatch import observing

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit")
each_backend = pytest.mark.usefixtures("each_backend")
on_the_cpu = pytest.mark.skipif(bool(CUDA_MODE), reason="the CPU backend shows it")

WEIGHT = torch.arange(36.0, device=DEVICE).view(2, 2, 3, 3) / 36
OPERATORS = {
    "convolution": lambda x: ops.submanifold_conv(x, WEIGHT).features,
    "strided": lambda x: ops.conv(x, WEIGHT, stride=2).features,
    "max_pool": lambda x: ops.max_pool(x, 2).features,
    "global_avg_pool": ops.global_avg_pool,
    "batch_norm": lambda x: ops.batch_norm(x.features, None, None, training=True),
    "local_response_norm": lambda x: ops.local_response_norm(x).features,
}


def forward_mode(function, features):
    with torch.no_grad(), forward_ad.dual_level():
        return function(forward_ad.make_dual(features, torch.ones_like(features)))


TRANSFORMS = {
    "grad": lambda function, f: torch.func.grad(lambda f: function(f).sum())(f),
    "jvp": lambda function, f: torch.func.jvp(function, (f,), (f,)),
    "vmap": lambda function, f: torch.func.vmap(function)(torch.stack([f, f])),
    "jacrev": lambda function, f: torch.func.jacrev(function)(f),
    "functionalize": lambda function, f: torch.func.functionalize(function)(f),
    "forward mode": forward_mode,
}


@each_backend
@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transform_is_refused_with_what_is_supported(operator, transform):
    x = random_sparse((6, 6), 2).detach()
    with pytest.raises(NotImplementedError, match="first derivatives only, by backward"):
        TRANSFORMS[transform](lambda f: OPERATORS[operator](x.with_features(f)), x.features)
    assert OPERATORS[operator](x).isfinite().all()


@each_backend
def test_a_tangent_on_a_parameter_or_a_statistic_is_not_dropped():
    x, ones = random_sparse((6, 6), 2).detach(), torch.ones(2)
    for function, primal in (
        (lambda weight: ops.submanifold_conv(x, weight), WEIGHT),
        (lambda bias: ops.submanifold_conv(x, WEIGHT, bias), ones),
        (lambda mean: ops.batch_norm(x.features, mean, ones), ones),
    ):
        with pytest.raises(NotImplementedError, match="forward-mode"):
            forward_mode(function, primal)
    with pytest.raises(NotImplementedError, match="running statistics"):
        ops.batch_norm(x.features, ones.clone().requires_grad_(), ones)


@on_the_cpu
def test_sites_made_under_a_transform_and_batched_gradients_are_refused():
    x = random_sparse((6, 6), 2)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        torch.func.grad(lambda f: sl.SparseTensor(f, x.coords).to_dense().sum())(x.features)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        torch.autograd.functional.jacobian(
            lambda f: ops.global_avg_pool(x.with_features(f)), x.features, vectorize=True
        )


class FromCoords(torch.nn.Module):
    def forward(self, features, coords):
        return ops.submanifold_conv(sl.SparseTensor(features, coords), WEIGHT).features


TRACERS = {
    "jit": lambda function, *inputs: torch.jit.trace(function, inputs),
    "make_fx": lambda function, *inputs: make_fx(function)(*inputs),
    "onnx": lambda module, *inputs: torch.onnx.export(module, inputs, io.BytesIO(), dynamo=False),
}


@on_the_cpu
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("tracer", TRACERS)
def test_tracing_the_making_of_sites_is_refused(tracer):
    x = random_sparse((6, 6), 2).detach()
    with pytest.raises(NotImplementedError, match="To trace on fixed sites"):
        TRACERS[tracer](FromCoords(), x.features, x.coords)


@on_the_cpu
@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("tracer", ["jit", "make_fx"])
def test_tracing_on_fixed_sites_is_right_once_their_maps_exist(tracer, operator):
    x = random_sparse((6, 6), 2).detach()

    def function(features):
        return OPERATORS[operator](x.with_features(features))

    if "norm" not in operator:
        with pytest.raises(NotImplementedError, match="run the network on them once"):
            TRACERS[tracer](function, x.features)
    other = torch.randn_like(x.features)
    expected = function(other)
    assert torch.equal(TRACERS[tracer](function, x.features)(other), expected)


@each_backend
@pytest.mark.parametrize("operator", OPERATORS)
def test_a_second_derivative_is_right_or_refused(operator):
    x = random_sparse((5, 4), 2, 0.5)

    def gradient(features):
        total = OPERATORS[operator](x.with_features(features)).square().sum()
        return torch.autograd.grad(total, features, create_graph=True)[0]

    direction = torch.randn_like(x.features)
    if operator in ("max_pool", "batch_norm", "local_response_norm"):
        with pytest.raises(NotImplementedError, match="first derivatives only"):
            gradient(x.features).backward(direction)
    else:  # the operator is linear, and so then is this gradient
        (actual,) = torch.autograd.grad(gradient(x.features), x.features, direction)
        assert_close(actual, gradient(direction.requires_grad_()))


def large_norm_output():
    x = random_sparse((64, 64), 64, density=1.0, samples=1)
    assert x.features.numel() >= 2**18
    return x, sl.nn.BatchNorm(64)(x), torch.randn(2, 64, 3, 3, requires_grad=True)


@on_the_cpu
@pytest.mark.parametrize(
    "edit",
    [
        lambda features: features.data.clamp_(-0.5, 0.5),
        lambda features: setattr(features, "data", features.data.clamp(-0.5, 0.5)),
        lambda features: features.detach().numpy().clip(-0.5, 0.5, features.detach().numpy()),
    ],
    ids=["data", "data=", "numpy"],
)
def test_a_norms_output_that_is_edited_behind_autograd_is_what_the_gradient_sees(edit):
    _, y, weight = large_norm_output()
    edit(y.features)
    assert y.features.abs().max() == 0.5
    ours = ops.submanifold_conv(y, weight).features
    theirs = at_sites(functional.conv2d(densify(y), weight, padding=1), y.coords)
    assert_close(*(torch.autograd.grad(z.square().sum(), weight)[0] for z in (ours, theirs)))


@on_the_cpu
def test_a_norms_output_is_a_plain_tensor():
    x, y, weight = large_norm_output()
    assert vars(y.features) == {}
    saved = io.BytesIO()
    torch.save(y.features, saved)
    assert len(saved.getvalue()) < 1.1 * y.features.nbytes

    def convolve(features):
        return ops.submanifold_conv(x.with_features(features), weight).features.square().sum()

    (expected,) = torch.autograd.grad(convolve(y.features), weight)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda tensor: tensor):
        total = checkpoint(convolve, y.features, use_reentrant=False)
    assert torch.equal(torch.autograd.grad(total, weight)[0], expected)


@each_backend
@pytest.mark.parametrize("shape", [(9, 3), (2, 3, 4, 4)])
def test_an_evaluation_pass_keeps_its_gradient_through_a_later_training_pass(shape):
    norm, x = sl.nn.BatchNorm(3, momentum=0.5), torch.randn(shape, requires_grad=True)
    first = norm.eval()(x)
    norm.train()(5 * torch.randn(shape) + 3)
    first.sum().backward()
    assert_close(x.grad, torch.ones(shape))  # a new norm only divides by about 1
    assert_close(norm.norm.weight.grad, x.detach().transpose(0, 1).flatten(1).sum(1))


class Backends:
    """The backend of each operator call."""

    def __init__(self):
        self.seen = []

    def run(self, function, *arguments):
        with observing(
            lambda call, proceed: self.seen.append(call.backend) or proceed(call.tensors)
        ):
            return function(*arguments)


def on_another_thread(function):
    """As autograd runs a GPU's nodes."""
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def under_the_other_backend(function):
    with sl.backend("cpu"):
        function()


@on_the_cpu
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("later", [lambda f: f(), on_another_thread, under_the_other_backend])
def test_a_checkpoint_recomputes_on_the_backend_of_its_forward_pass(reentrant, later):
    x, norm = random_sparse((6, 6), 2), sl.nn.BatchNorm(2)
    chosen, default = Backends(), Backends()

    def block(features):
        return ops.submanifold_conv(norm(x.with_features(features)), WEIGHT).features.tanh()

    (expected,) = torch.autograd.grad(2 * block(x.features).sum(), x.features)
    with sl.backend("reference"):
        first = checkpoint(chosen.run, block, x.features, use_reentrant=reentrant)
    second = checkpoint(default.run, block, x.features, use_reentrant=reentrant)
    chosen.seen.clear()
    default.seen.clear()
    later((first + second).sum().backward)
    assert (set(chosen.seen), set(default.seen)) == ({"reference"}, {"cpu"})
    assert_close(x.features.grad, expected)


@on_the_cpu
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_backend_chosen_inside_a_checkpoint_covers_only_its_own_block(reentrant):
    x, backends = random_sparse((6, 6), 2), Backends()

    def block(features):
        features = ops.local_response_norm(features)
        with sl.backend("reference"):
            return ops.local_response_norm(features).tanh()

    checkpoint(backends.run, block, x.features, use_reentrant=reentrant).sum().backward()
    assert backends.seen == ["cpu", "reference"] * 2
