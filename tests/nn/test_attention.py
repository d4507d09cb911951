"""Attention within patches, against masked dense attention over all sites."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import rms_norm

import sparselight as sl
from helpers import assert_close, assert_same_function, random_sparse
from sparselight.ops import attention, curves, patches
from sparselight.ops.core.tensor import sites_of
from sparselight.ops.curves import CURVES, order_of


def batch_of(counts, dim, channels=12, low=-9, side=20):
    """Samples of these sizes, with their rows shuffled."""
    side = max(counts) + side if dim == 1 else side
    samples = []
    for sample, count in enumerate(counts):
        cells = torch.randint(low, low + side, (40 * count + 40, dim)).unique(dim=0)
        cells = cells[torch.randperm(len(cells))[:count]]
        samples.append(torch.column_stack([torch.full((len(cells),), sample), cells]))
    coords = torch.cat(samples)
    features = torch.randn(len(coords), channels, dtype=torch.float64, requires_grad=True)
    return sl.SparseTensor(features, coords[torch.randperm(len(coords))], batch_size=len(counts))


def sorted_rows(x, curve):
    return order_of(sites_of(x), curve).rows.tolist()


def dense_attention(layer, x):
    """Every pair's score, with a mask that is written out site by site."""
    count, size, samples = len(x.coords), layer.patch_size, x.coords[:, 0].tolist()
    allowed = torch.zeros(count, count, dtype=torch.bool, device="cpu")
    for sample in set(samples):
        rows = [row for row in sorted_rows(x, layer.order) if samples[row] == sample]
        for place, row in enumerate(rows):
            start = max(min(place // size * size, len(rows) - size), 0)
            allowed[row, rows[start : start + size]] = True
    width = layer.channels // layer.heads
    q, k, v = layer.qkv(x.features).view(count, 3, layer.heads, width).permute(1, 2, 0, 3)
    if layer.qk_scale is not None:
        q, k = (
            rms_norm(part, [width], scale[0], 1e-6)
            for part, scale in zip((q, k), layer.qk_scale, strict=True)
        )
    if layer.rotary_base is not None:
        q, k = (turned(part, x.coords[:, 1:], layer.rotary_base) for part in (q, k))
    scores = (q @ k.mT / width**0.5).masked_fill(~allowed.to(x.device), -torch.inf)
    return layer.project((scores.softmax(-1) @ v).transpose(0, 1).flatten(1))


def turned(values, positions, base):
    """As complex numbers, and by the absolute position."""
    real, imaginary = values.chunk(2, -1)
    each = real.shape[-1] // positions.shape[1]
    angles = torch.zeros_like(real[0]).detach()
    for axis, step in itertools.product(range(positions.shape[1]), range(each)):
        angles[:, axis * each + step] = positions[:, axis].double() / base ** (step / each)
    product = torch.complex(real, imaginary) * (1j * angles).exp()
    return torch.cat([product.real, product.imag], -1)


@given(
    st.lists(st.sampled_from([0, 1, 2, 7, 8, 9, 16, 37]), min_size=1, max_size=5),
    st.integers(1, 4),
    st.sampled_from([1, 2, 8, 13, 1024]),
    st.sampled_from(CURVES),
    st.sampled_from([None, 100]),
    st.sampled_from([(8, 1), (20, 2), (36, 2)]),
    st.booleans(),
    st.booleans(),
)
def test_it_is_masked_dense_attention(counts, dim, size, order, base, widths, qk_norm, is_planned):
    layer = sl.nn.Attention(*widths, size, order=order, rotary_base=base, qk_norm=qk_norm).double()
    if qk_norm:
        torch.nn.init.normal_(layer.qk_scale)
    x = batch_of(counts, dim, widths[0])
    y = layer(sl.plan(layer, x) if is_planned else x)
    assert sites_of(y) is sites_of(x)
    assert_same_function(y.features, dense_attention(layer, x), [x.features, *layer.parameters()])


def test_heads_that_are_padded_as_for_a_gpu_give_the_same(monkeypatch):
    monkeypatch.setitem(attention._ALIGNMENTS, "cpu", 8)
    layer, x = sl.nn.Attention(36, 2, 8, rotary_base=100).double(), batch_of([5, 20], 3, 36)
    assert_same_function(layer(x).features, dense_attention(layer, x), [x.features])


@pytest.mark.parametrize("dim", [1, 2, 3, 10])
@pytest.mark.parametrize("curve", ["z", "z_swapped"])
def test_z_order_interleaves_the_bits_from_the_samples_corner(dim, curve):
    x = batch_of([30, 0, 40], dim, low=-30, side=60)
    coords = x.coords.tolist()

    def key(row):
        sample, *position = coords[row]
        corner = map(min, zip(*(c[1:] for c in coords if c[0] == sample), strict=True))
        bits = [f"{value - low:08b}" for value, low in zip(position, corner, strict=True)]
        if curve == "z_swapped":
            bits[:2] = bits[:2][::-1]
        return sample, "".join(map("".join, zip(*bits, strict=True)))

    assert sorted_rows(x, curve) == sorted(range(len(coords)), key=key)


@pytest.mark.parametrize(("dim", "side"), [(1, 9), (2, 32), (3, 16), (4, 8), (6, 4), (10, 2)])
@pytest.mark.parametrize("curve", ["hilbert", "hilbert_swapped"])
def test_a_hilbert_curve_steps_to_a_neighbour_and_fills_each_cube_in_one_go(dim, side, curve):
    coords = torch.cartesian_prod(torch.arange(1), *[torch.arange(side) - 5] * dim)
    coords = coords[torch.randperm(len(coords))]
    path = coords[sorted_rows(sl.SparseTensor(torch.ones(len(coords), 1), coords), curve), 1:] + 5
    assert path.diff(dim=0).abs().sum(1).unique().tolist() == [1]
    for cubes in (path // 2, path // 4):
        assert len(cubes.unique_consecutive(dim=0)) == len(cubes.unique(dim=0))


@pytest.mark.parametrize("curve", CURVES)
def test_a_sample_that_is_wider_than_one_curve_keeps_its_clusters_together(curve):
    cluster = torch.cartesian_prod(torch.arange(1), *[torch.arange(4)] * 2)
    moves = torch.tensor([[0, 0, 0], [0, 0, 4096], [0, 2**44 - 4096, 0], [1, -(2**44), 0]])
    coords = (cluster[:, None] + moves).flatten(0, 1)
    rows = sorted_rows(sl.SparseTensor(torch.ones(64, 1), coords), curve)
    clusters = [0, 2, 1, 3] if "swapped" in curve else [0, 1, 2, 3]
    assert [row % 4 for row in rows] == [cluster for cluster in clusters for _ in range(16)]


@pytest.mark.parametrize("order", CURVES)
def test_a_sample_gives_the_same_alone_moved_and_in_any_batch(order):
    layer = sl.nn.Attention(12, 2, 16, order=order, rotary_base=100, shuffle=True).double().eval()
    x = batch_of([3, 50, 0, 200], 3)
    is_ours = x.coords[:, 0] == 1
    coords = x.coords.where(is_ours[:, None], x.coords * torch.tensor([1, 900, 1, 1]))
    features = x.features.where(is_ours[:, None], torch.nan)
    in_batch = layer(sl.SparseTensor(features, coords)).features[is_ours]
    moved = (x.coords[is_ours] + torch.tensor([-1, 2**40, -77, 5])).flip(0)
    alone = layer(sl.SparseTensor(x.features[is_ours].flip(0), moved)).features.flip(0)
    assert_close(in_batch, alone)
    assert torch.equal(layer(x).features, layer(x).features)


def test_training_draws_each_order_from_the_seed():
    layer, x = sl.nn.Attention(12, 2, 8, shuffle=True).double().eval(), batch_of([60], 2)
    expected = []
    for layer.order in CURVES:
        expected.append(layer(x).features)

    def draws(seed):
        torch.manual_seed(seed)
        outputs = [layer.train()(x).features for _ in range(30)]
        return [[torch.equal(y, one) for one in expected].index(True) for y in outputs]

    assert draws(0) == draws(0) != draws(1)
    assert set(draws(0)) == {0, 1, 2, 3}


def test_orders_and_patches_are_made_once_for_each_set_of_sites(monkeypatch):
    made = []
    for module, name in ((curves, "_sort"), (patches, "_spans_within_samples")):
        own = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, f=own, n=name: made.append(n) or f(*a))
    shape = {"in_channels": 3, "dim": 2, "num_classes": 2}
    network = sl.build_network("litept", **shape, depths=[1, 1, 1, 6, 1]).eval()
    x = random_sparse((64, 64), 3)
    network(x), network(x)
    assert (made.count("_sort"), made.count("_spans_within_samples")) == (4 + 1, 2)
    x = sl.plan(network.train(), random_sparse((64, 64), 3))
    made.clear()
    network(x)
    assert not made


@pytest.mark.parametrize("counts", [[4000], [1000] + [1] * 500, [1025] * 3, list(range(90))])
def test_what_backward_keeps_is_linear_in_the_sites(counts):
    x, kept = batch_of(counts, 3, 16), {}
    x = x.with_features(x.features.float())

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        sl.nn.Attention(16, 2, 1024)(x)
    assert sum(kept.values()) < 12 * x.features.nbytes  # the scores alone would be 128 times


def test_the_costs_count_each_pair_in_a_patch():
    x = batch_of([3, 0, 10], 2, 8)
    with sl.count_costs() as costs:
        sl.nn.Attention(8, 2, 4).double()(x)
    assert costs.multiply_adds == 13 * 4 * 8 * 8 + 2 * 8 * (3 * 3 + 10 * 4)
    cells = 3 * int((x.coords.amax(0) - x.coords.amin(0) + 1)[1:].prod())
    assert costs.dense_multiply_adds == cells * (4 * 8 * 8 + 2 * 8 * 4)


def test_autocast_keeps_the_angles_in_float32():
    layer, x = sl.nn.Attention(12, 2, 16, rotary_base=100), batch_of([50, 9], 3, side=3000)
    x = x.with_features(3 * x.features.float())
    with torch.autocast(x.device.type, torch.bfloat16):
        y = layer(x).features
    assert y.dtype == torch.bfloat16
    assert_close(y, layer(x).features)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"heads": 5}, "heads=5 must divide channels=12"),
        ({"head_channels": 8}, "head_channels=8 must divide channels=12"),
        ({"heads": 2, "head_channels": 6}, "not both"),
        ({"patch_size": 0}, "patch_size must be at least 1"),
        ({"order": "hilbret"}, "did you mean 'hilbert'"),
        ({"heads": 4, "rotary_base": 100}, "heads of an even width"),
        ({"rotary_base": 0}, "rotary_base must be"),
        ({"heads": 3, "rotary_base": 100}, "got a width of 4 for 3 axes"),
    ],
)
def test_bad_settings(arguments, message):
    with pytest.raises(ValueError, match=message):
        sl.nn.Attention(12, **arguments).double()(batch_of([3], 3))


@pytest.mark.parametrize("per_site", [False, True])
def test_drop_path_drops_whole_samples_or_sites(per_site):
    x, layer = random_sparse((6,), 3, 0.9, samples=400), sl.nn.DropPath(0.2, per_site)
    factors = (layer(x).features / x.features).detach().round(decimals=3)
    assert factors.unique(dim=0).tolist() == [[0] * 3, [1.25] * 3]
    assert float(factors.mean()) == pytest.approx(1, abs=0.1)
    outcomes = torch.column_stack([x.coords[:, 0], factors[:, 0]]).unique(dim=0)
    assert (len(outcomes) > 400) == per_site
    assert layer.eval()(x) is x
    with pytest.raises(ValueError, match="p must be a probability"):
        sl.nn.DropPath(1.5)
