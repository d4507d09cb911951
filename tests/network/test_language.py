import sys

import pytest
import torch
from omegaconf import OmegaConf

import sparselight as sl
from helpers import assert_close, random_sparse
from sparselight import nn
from sparselight.network import registry


def build(text, **options):
    spec = OmegaConf.create(text)
    return sl.build_network(spec, **{"in_channels": 3, "dim": 2, "num_classes": 10, **options})


def widths(network):
    layers = (m for m in network.modules() if hasattr(m, "in_channels"))
    return [(layer.in_channels, layer.out_channels) for layer in layers]


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry.LAYERS, "entries", dict(registry.BUILT_IN))


def test_a_spec_equals_the_network_written_by_hand():
    built = build("""
        - submanifold_conv: 8
        - batch_norm
        - leaky_relu: 0.2
        - conv: {out_channels: 6, kernel_size: 2, stride: 2}
        - max_pool: [2, 1]
        - global_avg_pool
        - batch_norm
        - dropout: 0
        - linear: $num_classes
    """)
    by_hand = torch.nn.Sequential(
        nn.SubmanifoldConv(3, 8, dim=2), nn.BatchNorm(8), nn.LeakyReLU(0.2), nn.Conv(8, 6, 2, 2, dim=2),
        nn.MaxPool((2, 1)), nn.GlobalAvgPool(), nn.BatchNorm(6), nn.Identity(), torch.nn.Linear(6, 10),
    )  # fmt: skip
    by_hand.load_state_dict(built.state_dict())
    x = random_sparse((8, 8), 3, samples=4)
    assert_close(built(x), by_hand(x))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[{linear: $in * 2, repeat: 2}]", [(3, 6), (6, 12)]),
        ("[{linear: 4, repeat: 0}, {linear: 5, when: $in > 3}, linear: 6]", [(3, 6)]),
        (
            "[{linear: , each: {out_channels: [4, $in + 1]}, repeat: 2}]",
            [(3, 4), (4, 4), (4, 5), (5, 6)],
        ),
        (
            "{w: [4, 8], layers: [linear: '$w[-1] / 2', linear: 'max($w) if $dim == 2 else 1']}",
            [(3, 4), (4, 8)],
        ),
        ("{w: 5, layers: [linear: '${w}']}", [(3, 5)]),
        ("{step: {linear: $in + 1}, layers: [$step, $step]}", [(3, 4), (4, 5)]),
        ("{step: null, layers: [$step, linear: 2]}", [(3, 2)]),
        ("{row: {out_channels: 7}, layers: [linear: $row]}", [(3, 7)]),
        ("[residual: [linear: 3]]", [(3, 3)]),
        ("[residual: [linear: 5]]", [(3, 5), (3, 5)]),
        ("[residual: {layers: [max_pool: 2], shortcut: {avg_pool: 2}}, linear: 1]", [(3, 1)]),
        ("[concat: [identity, [linear: 2, relu]], linear: 1]", [(3, 2), (5, 1)]),
        ("[add: [linear: 2, linear: 2], linear: 1]", [(3, 2), (3, 2), (2, 1)]),
        ("[branches: [linear: 2, relu], union, join, linear: 1]", [(3, 2), (5, 1)]),
        ("[branches: [linear: 3, relu], add, linear: 1]", [(3, 3), (3, 1)]),
        ("[on_features: [linear: 4, relu], submanifold_conv: 2]", [(3, 4), (4, 2)]),
        ("[{sequential: [linear: $in + 1, relu], repeat: 2}]", [(3, 4), (4, 5)]),
        (
            "[{_target_: torch.nn.Linear, out_features: 7}, _target_: torch.nn.GELU, linear: 1]",
            [(7, 1)],
        ),
    ],
)
def test_widths_are_worked_out(text, expected):
    network = build(text)
    assert widths(network) == expected
    assert network(random_sparse((4, 4), 3)).features.shape[1] == expected[-1][1]


def test_a_block_sees_its_own_parameters_and_then_the_networks():
    network = build("""
        depth: 2
        extra: 100
        layers: [outer: 4, outer: {channels: 6, depth: 1}]
        blocks:
          outer: {channels: $in, depth: $depth, extra: 1, layers: [{inner: $channels + $extra, repeat: $depth}]}
          inner: {channels: 0, start: $in, layers: [linear: $channels + $extra, linear: $start]}
    """)
    assert widths(network) == [(3, 105), (105, 3)] * 2 + [(3, 107), (107, 3)]


def test_a_block_may_be_passed_to_itself():
    text = "{layers: [wrap: {body: {wrap: {body: {linear: 2}}}}], blocks: {wrap: {body: , layers: [$body]}}}"
    assert widths(build(text)) == [(3, 2)]


@pytest.mark.parametrize("merge", ["add", "join"])
def test_unet_passes_its_skips_through_steps_that_know_their_level(merge):
    network = build(f"""
        - unet:
            channels: [4, 8, 16]
            encode: {{linear: $channels}}
            down: {{max_pool: 2}}
            up: [linear: 5 + $unet_level, unpool: 2]
            skip: [linear: 5 + $unet_level, batch_norm]
            merge: {merge}
    """)
    unet, x = network[0], random_sparse((8, 8), 3)
    assert widths(unet.skip) == [(4, 5), (8, 6)]
    merged = sl.ops.add if merge == "add" else sl.ops.concat
    top = unet.encode[0](x)
    middle = unet.encode[1](unet.down[0](top))
    middle = merged([unet.skip[1](middle), unet.up[1](unet.encode[2](unet.down[1](middle)))])
    expected = merged([unet.skip[0](top), unet.up[0](middle)])
    assert torch.equal(network(x).features, expected.features)


def test_a_users_own_layer_named_attention_wins():
    assert isinstance(build("[attention]")[0], nn.Attention)
    sl.register_layer("attention")(nn.Tanh)
    assert isinstance(build("[attention]")[0], nn.Tanh)


def test_unet_gives_each_step_its_width():
    network = build("""
        - unet:
            channels: [4, 8, 16]
            encode: {submanifold_conv: $channels}
            down: {conv: {out_channels: $channels, kernel_size: 2, stride: 2}}
            up: {conv_transpose: {out_channels: $channels, kernel_size: 2, stride: 2}}
            decode: {submanifold_conv: $channels}
    """)
    unet, x = network[0], random_sparse((9, 9), 3)
    assert widths(unet.down) == [(4, 8), (8, 16)]
    assert widths(unet.decode) == [(8, 4), (16, 8)]
    top = unet.encode[0](x)
    middle = unet.encode[1](unet.down[0](top))
    middle = unet.decode[1](
        sl.ops.concat([middle, unet.up[1](unet.encode[2](unet.down[1](middle)))])
    )
    assert torch.equal(
        network(x).features, unet.decode[0](sl.ops.concat([top, unet.up[0](middle)])).features
    )
    assert torch.equal(network(x).coords, x.coords)


def test_shared_repeats_are_one_module():
    network, x = build("[{linear: 3, repeat: 3, shared: true}]"), random_sparse((4, 4), 3)
    weight, bias = network.parameters()
    expected = x.features
    for _ in range(3):
        expected = expected @ weight.T + bias
    assert_close(network(x).features, expected)


def test_a_name_is_a_stable_key():
    for before in ("", "relu, relu,"):
        assert list(build(f"[{before} {{linear: 2, name: head}}]").state_dict()) == [
            "head.weight",
            "head.bias",
        ]


def test_flatten_follows_the_spatial_size():
    network = build("[max_pool: 2, flatten, linear: 2]", spatial_size=(9, 6))
    assert widths(network) == [(3 * 4 * 3, 2)]
    assert network(random_sparse((9, 6), 3)).shape == (2, 2)


def test_a_users_layer_by_decorator():
    @sl.register_layer("widen")
    def widen(in_channels, factor=2, *, dim):
        return nn.SubmanifoldConv(in_channels, in_channels * factor, dim=dim)

    assert widths(build("[widen, widen: 3, linear: 1]")) == [(3, 6), (6, 18), (18, 1)]
    for name in ("widen", "relu", "residual"):
        with pytest.raises(ValueError, match="already registered"):
            sl.register_layer(name)(nn.Identity)


def test_a_users_layer_by_entry_point(tmp_path, monkeypatch):
    (tmp_path / "their_layers.py").write_text("from sparselight.nn import Linear as Theirs")
    info = tmp_path / "theirs-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1")
    (info / "entry_points.txt").write_text("[sparselight.layers]\ntheirs = their_layers:Theirs")
    monkeypatch.syspath_prepend(tmp_path)
    assert widths(build("[theirs: 9]")) == [(3, 9)]
    del sys.modules["their_layers"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "{layers: [unit], blocks: {unit: {layers: [relu, relu, rleu]}}}",
            "^network.layers.0 > blocks.unit.layers.2: unknown layer 'rleu'; did you mean 'relu'\\?$",
        ),
        ("[conv: {out_chanels: 3}]", "unknown argument 'out_chanels'; did you mean 'out_channels'"),
        ("{layers: [b: {dept: 1}], blocks: {b: {depth: 1, layers: []}}}", "did you mean 'depth'"),
        ("[conv: 8]", "conv needs the argument 'kernel_size'"),
        ("[linear: ten]", "out_channels must be int, got 'ten'"),
        ("[linear: {out_channels: 2, bias: nope}]", "bias must be bool"),
        ("[linear: {out_channels: 2, in_channels: 9}]", "in_channels=9, but its input has 3"),
        ("[linear: 0]", "^network.layers.0: out_channels must be at least 1"),
        ("[identity: 3]", "identity takes no argument"),
        ("[{linear: 2, repeats: 2}]", "unknown key 'repeats'; did you mean 'repeat'"),
        ("[{linear: 2, relu: }]", "names one layer or block"),
        ("[3]", "a step is a name, a mapping or a list"),
        (
            "{width: 2, layers: [linear: $widht]}",
            r"unknown parameter '\$widht'; did you mean '\$width'",
        ),
        ("{a: $b, b: $a, layers: [linear: $a]}", "in terms of itself"),
        ("{a: $a, layers: [$a]}", "in terms of itself"),
        ("{a: [$a], layers: [$a]}", "limit on nested steps"),
        ("[global_avg_pool, relu, max_pool: 2]", "layers.2: max_pool takes a value that is sparse"),
        ("[to_dense, submanifold_conv: 2]", "but here it is a dense grid"),
        ("[residual: [max_pool: 2]]", "different strides, 1x1 and 2x2"),
        ("[concat: [relu, max_pool: 2]]", "different strides"),
        (
            "[unet: {channels: [2, 2], encode: relu, down: {max_pool: 2}, up: relu}]",
            "different strides",
        ),
        ("[unet: {channels: [2], encode: relu}]", "unet needs the argument 'down'"),
        ("[add: [linear: 2, linear: 3]]", "same width"),
        ("[flatten]", "needs the argument 'spatial_size'"),
        ("[{relu: , name: a}, {relu: , name: a}]", "layers.1: duplicate name 'a'"),
        ("[{relu: , name: forward}]", "is taken"),
        ("[{linear: 4, repeat: 2, shared: true}]", "a shared step must give what it takes"),
        ("[{linear: , each: {out_channels: [1, 2], bias: [true]}}]", "same length"),
        ("{layers: [a], blocks: {a: {layers: [b]}, b: {layers: [a]}}}", "recursive: a > b > a"),
        ("[{relu: , repeat: 1000000}]", "repeat must be from 0 to 10,000"),
        ("[{sequential: [{relu: , repeat: 9999, shared: true}], repeat: 9}]", "10,000 steps"),
        ("[linear: 2000000000]", "1,000,000,000 weights"),
        ("[linear: '$in.__class__']", "not allowed"),
        ("[linear: \"__import__('os') + $in\"]", "unknown function"),
        ("[linear: '$in ** 9 ** 9']", "too large"),
        ("[linear: '[$in] * 99999']", "too long"),
        ("[linear: '[$in] - 9']", "expected two numbers"),
        ("[branches: [relu, relu], relu]", "a list of branches"),
        ("[join]", "the list that `branches` gives"),
        ("{init: xavier, layers: [relu]}", "network.init: unknown initialisation 'xavier'"),
        ("[linear: $in // 0]", "cannot compute"),
        ("[linear: $in +]", "cannot read the expression"),
        ("[_target_: no.such.Layer]", "cannot import"),
        ("{defaults: [base], layers: []}", "is for Hydra"),
        ("{width: 3}", "needs `layers`"),
    ],
)
def test_errors_give_the_path_and_the_cause(text, message):
    with pytest.raises(sl.NetworkError, match=message):
        build(text)


def test_a_size_that_reaches_zero_is_refused_when_building():
    with pytest.raises(sl.NetworkError, match=r"layers\.0: .* from 1x1 to 0x0"):
        build("[{max_pool: 2, repeat: 3}]", spatial_size=4)
