"""The stand-ins for torch_scatter, flash_attn and pointrope, against loops that follow their definitions."""

import importlib
import itertools
import math
import sys
from pathlib import Path

import pytest
import torch

import sparselight as sl
from helpers import assert_close, assert_same_function, random_sparse
from sparselight import compat
from sparselight.compat.companions import COMPANIONS
from sparselight.compat.flash_attn import flash_attn_varlen_qkvpacked_func
from sparselight.compat.pointrope import pointrope
from sparselight.compat.torch_scatter import scatter, scatter_mean, segment_coo, segment_csr
from sparselight.runs.starting import start_from_weights

REDUCTIONS = {
    "sum": lambda rows: rows.sum(0),
    "mean": lambda rows: rows.mean(0),
    "max": lambda rows: rows.max(0).values,  # the first of equal ones takes the gradient
    "min": lambda rows: rows.min(0).values,
}

# It is called as the published models are, and has their habits.
MODEL = """
import flash_attn, spconv.pytorch as spconv, torch, torch_scatter

class Transformer(torch.nn.Module):
    def __init__(self, in_channels, **others):
        super().__init__()
        self.embedding = spconv.SubMConv3d(in_channels, 12, 3)
        self.dec = torch.nn.Sequential(torch.nn.Linear(4, 4))

    def forward(self, point):
        ends = torch.nn.functional.pad(point["offset"], (1, 0))
        samples = torch.repeat_interleave(ends.diff())
        indices = torch.column_stack([samples, point["grid_coord"]]).int()
        x = spconv.SparseConvTensor(point["feat"], indices, [99] * 3, len(ends) - 1)
        qkv = self.embedding(x).features[:, torch.randperm(12)].view(-1, 3, 1, 4)
        mixed = flash_attn.flash_attn_varlen_qkvpacked_func(qkv.half(), ends.int(), 1024)
        middles = torch_scatter.segment_csr(point["coord"], ends, reduce="mean")
        return {"feat": self.dec(mixed.flatten(1).float()) + middles[samples, :1]}
"""


def reduced(groups, reduce, like):
    return torch.stack([REDUCTIONS[reduce](g) if len(g) else like[0] * 0 for g in groups])


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
def test_reductions_with_ties_empty_groups_and_negative_values(reduce, shape):
    src = torch.randint(-3, 1, (12, *shape)).double().requires_grad_()
    bounds = [1, 1, 5, 6, 6, 11]
    expected = reduced([src[a:b] for a, b in itertools.pairwise(bounds)], reduce, src)
    assert_same_function(segment_csr(src, torch.tensor(bounds), reduce=reduce), expected, [src])

    index = torch.tensor([4, 0, 1, 4, 4, 0, 0, 1, 4, 0, 1, 4])
    for function, rows, arguments in [
        (segment_coo, index.sort().values, {}),
        (scatter, index, {"dim": 0}),
        (scatter, index, {"dim": 0, "dim_size": 7}),
    ]:
        groups = [src[rows == group] for group in range(arguments.get("dim_size", 5))]
        actual = function(src, rows, reduce=reduce, **arguments)
        assert_same_function(actual, reduced(groups, reduce, src), [src])
        with torch.no_grad():
            assert_close(function(src, rows, reduce=reduce, **arguments), actual)


def test_other_axes_and_types():
    src, index = torch.tensor([[1, 2, 6], [-1, -2, 5]]), torch.tensor([[0, 1, 1], [1, 1, 0]])
    assert scatter(src, index).tolist() == [[1, 8], [5, -3]]
    assert scatter(src, index[0], reduce="max").tolist() == [[1, 6], [-1, 5]]
    assert scatter_mean(src, index).tolist() == [[1, 4], [5, -2]]
    assert segment_csr(src, torch.tensor([[0, 2, 3]]), reduce="mean").tolist() == [[1, 6], [-1, 5]]
    ones = torch.ones(5000, dtype=torch.bfloat16)
    assert segment_csr(ones, torch.tensor([0, 4096])).tolist() == [4096]
    assert scatter(torch.ones(0, 3), torch.zeros(0).long(), 0, reduce="max").shape == (0, 3)
    with_nan = torch.tensor([1, torch.nan, 2], requires_grad=True)
    assert segment_csr(with_nan, torch.tensor([0, 2, 3]), reduce="max").isnan().tolist() == [1, 0]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_flash_attention_is_attention_within_each_sequence(causal, dtype):
    bounds = [0, 0, 1, 9, 9, 14, 22, 60]
    qkv = torch.randn(60, 3, 2, 6, dtype=dtype, requires_grad=True)
    expected = []
    for start, end in itertools.pairwise(bounds):
        q, k, v = qkv[start:end].double().permute(1, 2, 0, 3)
        later = torch.ones(end - start, end - start, dtype=torch.bool).triu(1) & causal
        expected.append((0.3 * q @ k.mT).masked_fill(later, -torch.inf).softmax(-1) @ v)
    actual = flash_attn_varlen_qkvpacked_func(qkv, torch.tensor(bounds).int(), 38, 0, 0.3, causal)
    assert actual.dtype == dtype
    assert_same_function(actual, torch.cat(expected, 1).transpose(0, 1), [qkv])


def test_flash_attentions_dropout_keeps_the_mean():
    means = flash_attn_varlen_qkvpacked_func(
        torch.ones(400, 3, 1, 1), torch.arange(0, 401, 4), 4, 0.5
    )
    assert means.unique().tolist() == [0, 0.5, 1, 1.5, 2]
    assert float(means.mean()) == pytest.approx(1, abs=0.1)


def test_pointrope_turns_a_view_in_place_and_back():
    before, positions = torch.randn(2, 2, 5, 18), torch.randint(-50, 50, (2, 5, 3))
    tokens = before.clone().transpose(1, 2)
    expected = tokens.clone()
    for sample, site, axis, step in itertools.product(*map(range, (2, 5, 3, 3))):
        angle = int(positions[sample, site, axis]) / 100 ** (step / 3)
        pair = [6 * axis + step, 6 * axis + step + 3]
        cos, sin = math.cos(angle), math.sin(angle)
        heads = expected[sample, site]
        heads[:, pair] = heads[:, pair] @ torch.tensor([[cos, sin], [-sin, cos]])
    pointrope(tokens, positions, 100.0, 1.0)
    assert_close(tokens, expected)
    pointrope(tokens, positions, 100.0, -1.0)
    assert_close(tokens.transpose(1, 2), before)


def test_what_they_cannot_do_is_an_error():
    qkv, index = torch.ones(4, 3, 1, 2), torch.tensor([0, 4])
    for error, message, call in [
        (NotImplementedError, "no out=", lambda: segment_csr(qkv, index, qkv)),
        (ValueError, "unknown reduce 'mul'", lambda: segment_csr(qkv, index, reduce="mul")),
        (NotImplementedError, "no window_size", lambda: flash_attn_varlen_qkvpacked_func(qkv, index, 4, window_size=(1, 1))),
        (ValueError, "must rise from 0 to 4", lambda: flash_attn_varlen_qkvpacked_func(qkv, index // 2, 4)),
        (ValueError, "a multiple of 6", lambda: pointrope(qkv, torch.ones(4, 3, 3), 100, 1)),
    ]:  # fmt: skip
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("name", COMPANIONS)
def test_any_other_name_says_that_this_is_a_stand_in(own_imports, name):
    if importlib.util.find_spec(name):
        pytest.skip("the real package is installed")
    compat.install()
    module, message = importlib.import_module(name), "sparselight's stand-in .* package for other"
    assert not hasattr(module, "other")
    with pytest.raises(AttributeError, match=message):
        _ = module.other
    for statement in (f"from {name} import other", f"import {name}.other"):
        with pytest.raises(ImportError, match=message):
            exec(statement)


@pytest.mark.parametrize("name", COMPANIONS)
def test_the_real_package_wins(own_imports, tmp_path, name):
    (tmp_path / f"{name}.py").write_text("is_real = True")
    sys.path.append(str(tmp_path))
    compat.install()
    assert importlib.import_module(name).is_real


def transformer(name, **options):
    Path("their_model.py").write_text(MODEL)
    sys.path.insert(0, str(Path.cwd()))
    shape = {"in_channels": 2, "dim": 3, "num_classes": 5}
    return sl.build_network(name, **shape, model="their_model:Transformer", **options)


@pytest.mark.parametrize("name", ["compat_ptv3", "compat_sonata", "compat_litept"])
def test_the_packaged_configs_add_heads_and_make_evaluation_repeatable(own_imports, name):
    network, x = transformer(name, heads={"offset": 3}), random_sparse((6, 6, 6), 2)
    first, second = (list(network(x).values()) for _ in range(2))
    assert [y.features.shape[1] for y in first] == [5, 3]
    assert not torch.equal(first[0].features, second[0].features)
    sum(y.features.sum() for y in first).backward()
    assert all(parameter.grad.any() for parameter in network.parameters())
    first, second = (list(network.eval()(x).values()) for _ in range(2))
    assert torch.equal(first[0].features, second[0].features)


def test_sonatas_config_takes_an_encoder_with_a_mask_token(own_imports, caplog):
    adapter = transformer("compat_sonata").adapter
    state = {k: v + 1 for k, v in adapter.model.state_dict().items() if not k.startswith("dec.")}
    saved = {
        "config": {"enc_mode": True},
        "state_dict": state | {"embedding.mask_token": torch.ones(4)},
    }
    torch.save(saved, "sonata.pth")
    assert adapter.load_weights("sonata.pth") == ["dec.0.weight", "dec.0.bias"]
    assert torch.equal(adapter.model.embedding.weight, state["embedding.weight"])
    start_from_weights(adapter, "sonata.pth", trust=False)
    assert caplog.messages[-1].endswith("afresh, not from sonata.pth: dec")
    with pytest.raises(sl.ModelFileError, match="lacks the model's dec.0.weight"):
        transformer("compat_ptv3").adapter.load_weights("sonata.pth")
