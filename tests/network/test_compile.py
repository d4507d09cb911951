"""With its plans made beforehand, a network is one graph for any number of sites."""

import copy

import pytest
import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd

import sparselight as sl
from helpers import assert_close, assert_same_function, random_sparse
from sparselight.configs import compose
from sparselight.nn.layer import features_of
from sparselight.ops.runtime.dispatch import observing

pytestmark = pytest.mark.slow

PACKAGED = [
    "vgg",
    "vgg_plus",
    "resnet",
    "unet",
    "fcn",
    "minkunet14",
    "litept",
    "densenet",
    "deepcnet",
    "dense_vgg",
    "dense_lrn",
]
# The same kinds of step in fewer layers, since tracing is slow.
SMALL = {
    "vgg": ["network.widths=[4,8]", "network.depth=1"],
    "unet": ["network.widths=[4,8]", "network.depth=1"],
    "litept": ["network.widths=[4,18]", "network.depths=[1,1]", "network.conv_levels=1"],
}


class Graphs(list):
    """A backend that keeps the graphs it is given, and traces their backward passes too."""

    def __call__(self, graph, inputs):
        self.append(graph)
        return aot_autograd(fw_compiler=lambda traced, _: make_boxed_func(traced))(graph, inputs)


@pytest.fixture(autouse=True)
def _new_compiler():
    torch.compiler.reset()


def packaged(name, *overrides):
    spec = compose(f"network={name}", *overrides).network
    return sl.build_network(spec, in_channels=3, dim=2, num_classes=4, spatial_size=(64, 64))


def batches():
    return [random_sparse((64, 64), 3, density, samples=3) for density in (0.01, 0.1, 0.03)]


@pytest.mark.parametrize("name", SMALL)
def test_training_is_one_graph_for_all_site_counts(name):
    network, graphs = packaged(name, *SMALL[name]), Graphs()
    twin, compiled = copy.deepcopy(network), torch.compile(network, fullgraph=True, backend=graphs)
    for x in batches():
        with torch.random.fork_rng():  # both draw the same orders and dropped sites
            actual = features_of(compiled(sl.plan(network, x)))
        expected = features_of(twin(x))
        assert_same_function(actual, expected, [x.features])
    for ours, theirs in zip(network.buffers(), twin.buffers(), strict=True):
        assert_close(ours, theirs)
    (graph,) = graphs
    convolutions = [
        node for node in graph.graph.nodes if "sparselight.convolution" in str(node.target)
    ]
    assert len(convolutions) == sum(parameter.dim() == 4 for parameter in network.parameters())


@pytest.mark.slow  # tracing them all takes a minute
@pytest.mark.parametrize("name", PACKAGED)
def test_each_packaged_network_is_one_graph(name):
    network, graphs = packaged(name).eval(), []
    compiled = torch.compile(network, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    for x in batches():
        assert_close(features_of(compiled(sl.plan(compiled, x))), features_of(network(x)))
    assert len(graphs) == 1


def test_without_plans_a_compiled_network_makes_them_outside_its_graph():
    network, graphs = packaged("unet", *SMALL["unet"]).eval(), []
    compiled = torch.compile(network, backend=lambda g, _: graphs.append(g) or g)
    for x in batches():
        assert_close(compiled(x).features, network(x).features)
    assert len(graphs) == 1


@pytest.mark.parametrize("name", PACKAGED)
def test_a_planned_network_builds_no_sites_or_maps(name):
    network, x, operators = packaged(name), batches()[0], set()
    sl.plan(network, x)
    with observing(lambda call, proceed: operators.add(call.operator) or proceed(call.tensors)):
        features_of(network(x)).sum().backward()
    assert not operators & {"kernel_map", "reach", "sort"}
    assert operators or name == "dense_vgg"


def test_planning_stops_where_sites_depend_on_features():
    network = sl.build_network(
        [{"submanifold_conv": 4}, "prune", {"max_pool": 2}], in_channels=3, dim=2
    )
    x = sl.plan(network, batches()[1])
    assert x._sites._own_maps
    assert not x._sites._coarser


def test_the_counters_see_the_layers_of_a_compiled_network():
    network, x, graphs = packaged("vgg", *SMALL["vgg"]), batches()[0], Graphs()
    with sl.count_costs() as expected:
        network(x)
    network.compile(backend=graphs)
    with sl.count_costs() as costs:
        network(x)
    assert costs == expected
    assert not graphs
