"""Results recorded from MinkowskiEngine itself."""

import json

import numpy as np
import pytest
import torch

import minkowski_scenarios as scenarios
import sparselight as sl
import sparselight.compat.minkowski as ME
from helpers import assert_close

CASES = "avg_sum_pool channelwise_norm coarse_output cross down_up even_and_uneven four_axes generative global_avg global_max max_pool odd_stride two_axes unpool"
FINGERPRINTS = json.loads(scenarios.RECORDED.read_text())


@pytest.mark.parametrize("name", scenarios.SCENARIOS)
def test_a_program_gives_what_it_gave_there(name):
    ours, theirs = np.array(scenarios.run(ME, name)), np.array(FINGERPRINTS[name])
    assert ours[:, 0].tolist() == theirs[:, 0].tolist()
    scale = theirs[:, 1:2].clip(min=1e-3)
    np.testing.assert_allclose(ours[:, 1:] / scale, theirs[:, 1:] / scale, rtol=0, atol=1e-5)


def layer_of(name, arguments, options):
    if kernel := options.get("kernel_generator"):
        kernel["region_type"] = ME.RegionType[kernel["region_type"]]
        options["kernel_generator"] = ME.KernelGenerator(**kernel)
    return getattr(ME, name)(*arguments, **options)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("name", CASES.split())
def test_outputs_and_gradients(real_data, name, backend):
    stored = np.load(real_data / "minkowski" / f"{name}.npz")
    case = {key: torch.tensor(value) for key, value in stored.items() if key != "layers"}
    model = torch.nn.Sequential(*(layer_of(*row) for row in json.loads(str(stored["layers"]))))
    state = {key.removeprefix("state/"): case[key] for key in case if key.startswith("state/")}
    model.load_state_dict(state, strict=True)
    features = case["features"].requires_grad_()

    for mode in ("eval", "train"):
        with sl.backend(backend):
            y = model.train(mode == "train")(ME.SparseTensor(features, case["coords"]))
        coordinates, output = scenarios.in_order(y)
        assert coordinates.tolist() == case["output_coords"].tolist()
        assert y.tensor_stride == case["tensor_stride"].tolist()
        assert_close(output, case[f"{mode}_output"], 1e-5)
    output.backward(case["output_grad"])
    assert_close(features.grad, case["features_grad"], 1e-5)
    for key, parameter in model.named_parameters():
        assert_close(parameter.grad, case[f"grad/{key}"], 1e-5)
