import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import sparselight as sl
from helpers import random_sparse
from sparselight.configs import compose
from sparselight.ops import cpu
from sparselight.profiling import timers

SPEC = [
    {"submanifold_conv": 4, "name": "stem"},
    {"residual": ["batch_norm", "relu", "local_response_norm"], "name": "block"},
    {"max_pool": 2, "name": "pool"},
    {"global_avg_pool": None, "name": "mean"},
    {"linear": 2, "name": "head"},
]


@pytest.fixture
def network():
    return sl.build_network(SPEC, in_channels=3, dim=2)


def test_counters(network):
    x = random_sparse((8, 8), 3, samples=3)
    apart = (x.coords[:, None] - x.coords).abs()
    pairs = int(((apart[..., 0] == 0) & (apart.amax(2) <= 1)).sum())
    with sl.count_costs() as costs:
        network(x)
        network(x)
    network(x)
    assert costs.layers["stem"].multiply_adds == 2 * pairs * 3 * 4
    assert costs.multiply_adds == 2 * (pairs * 3 * 4 + 3 * 4 * 2)
    assert costs.hidden_states == 2 * (len(x.coords) * 4 + 3 * 2)


def test_dense_costs_equal_torchs_count():
    def layers(prefix):
        window = {"out_channels": 6, "kernel_size": 3, "stride": 2, "groups": 3}
        return [{f"{prefix}conv": window}, {f"{prefix}conv_transpose": window}, {"linear": 5}]

    sparse, dense = (sl.build_network(layers(p), in_channels=3, dim=2) for p in ("", "dense_"))
    x = random_sparse((9, 9), 3, 0.1)
    with FlopCounterMode(display=False) as flops, sl.count_costs() as dense_costs:
        dense(x.to_dense())
    with sl.count_costs() as costs:
        sparse(x)
    assert 2 * costs.dense_multiply_adds == 2 * dense_costs.multiply_adds == flops.get_total_flops()
    assert 0 < costs.multiply_adds < costs.dense_multiply_adds


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_compare_mode_raises_no_false_alarm_and_changes_nothing(dtype):
    network = sl.build_network(
        compose("network=densenet").network, in_channels=3, dim=2, num_classes=3
    ).to(dtype)
    x = random_sparse((32, 32), 3, samples=4, dtype=dtype)

    def step():
        y = network(sl.SparseTensor(x.features, x.coords, 32))
        return y, *torch.autograd.grad(y.sum(), [x.features, *network.parameters()])

    expected = step()
    with sl.compare_backends():
        assert all(map(torch.equal, step(), expected))


@pytest.mark.parametrize("factor", [1.01, torch.nan])
@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("convolve_and_finish", "convolution in stem: the output"),
        ("weight_grad", "convolution in stem: the gradient of the weight"),
        ("normalize", r"batch_norm in block\.body\.0: the output"),
        ("normalize_grads", r"batch_norm in block\.body\.0: the gradient of the input"),
        ("local_response_grad", r"local_response_norm in block\.body\.2: the gradient"),
        ("max_pool_grad", "max_pool in pool: the gradient"),
        ("sum_pool", "sum_pool in mean"),
    ],
)
def test_compare_mode_names_the_layer_of_a_planted_fault(
    network, monkeypatch, kernel, message, factor
):
    original = getattr(cpu, kernel)

    def faulty(*arguments):
        result = original(*arguments)
        return (result[0] * factor, *result[1:]) if isinstance(result, tuple) else result * factor

    monkeypatch.setattr(cpu, kernel, faulty)
    with pytest.raises(sl.BackendMismatch, match=message), sl.compare_backends():
        network(random_sparse((8, 8), 3)).sum().backward()


def test_compare_mode_checks_new_sites_and_counts_nan_on_both_sides(network, monkeypatch):
    x = random_sparse((8, 8), 3)
    with pytest.raises(sl.BackendMismatch, match="nan against nan"), sl.compare_backends():
        network(x.with_features(x.features * torch.nan))
    original = cpu.reach
    monkeypatch.setattr(cpu, "reach", lambda *arguments: original(*arguments)[1:])
    with pytest.raises(sl.BackendMismatch, match="reach in pool"), sl.compare_backends():
        network(x)


def test_timers_charge_each_layer_and_operator(network, monkeypatch):
    """On a clock that only three kernels move."""
    clock = [0]
    monkeypatch.setattr(timers.time, "perf_counter", lambda: clock[0])
    for kernel, cost in (("normalize", 1), ("normalize_grads", 10), ("window_plan", 100)):
        original = getattr(cpu, kernel)

        def slow(*arguments, original=original, cost=cost):
            clock[0] += cost
            return original(*arguments)

        monkeypatch.setattr(cpu, kernel, slow)
    with sl.time_layers() as timings:
        for _ in range(2):
            network(random_sparse((8, 8), 3)).sum().backward()
    assert timings.layers["block"] == timings.layers["block.body.0"] == timers.Timing(2, 2, 20)
    assert timings.layers["stem"] == timers.Timing(2, 200, 0)
    assert timings.layers["Sequential"] == timers.Timing(2, 402, 20)
    assert timings.operators["batch_norm"] == timers.Timing(2, 2, 20)
    assert timings.operators["convolution"] == timers.Timing(2, 0, 0)
    assert timings.operators["kernel_map"].forward == 400
    assert "block.body.0" in str(timings)
