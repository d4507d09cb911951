"""Results recorded from SparseConvNet itself."""

import json

import numpy as np
import pytest
import torch

import sparselight as sl
from sparselight import scn

CASES = "conv_deconv fully_convolutional pooling resnet submanifold_asymmetric submanifold_even_grouped unet unet_residual vgg_plus"


def assert_reproduces(actual, recorded):
    tolerance = 1e-4 * max(np.abs(recorded).max(), 0.1)
    np.testing.assert_allclose(actual.detach().numpy(), recorded, rtol=0, atol=tolerance)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("name", CASES.split())
def test_outputs_gradients_and_counters(real_data, name, backend):
    case = dict(np.load(real_data / "sparseconvnet" / f"{name}.npz"))
    model = scn.Sequential()
    for layer, arguments, options in json.loads(str(case["layers"])):
        model.add(getattr(scn, layer)(*arguments, **options))
    state = {
        k.removeprefix("state/"): torch.tensor(v) for k, v in case.items() if k.startswith("state/")
    }
    model.load_state_dict(state, strict=True)
    inputs = [torch.tensor(case["coords"]), torch.tensor(case["features"], requires_grad=True)]

    scn.forward_pass_multiplyAdd_count = scn.forward_pass_hidden_states = 0
    with sl.backend(backend):
        assert_reproduces(model.eval()(inputs), case["eval_output"])
        assert scn.forward_pass_multiplyAdd_count == case["multiply_adds"]
        assert scn.forward_pass_hidden_states == case["hidden_states"]
        output = model.train()(inputs)
    output.backward(torch.tensor(case["output_grad"]))
    assert_reproduces(output, case["train_output"])
    assert_reproduces(inputs[1].grad, case["features_grad"])
    for key, parameter in model.named_parameters():
        assert_reproduces(parameter.grad, case[f"grad/{key}"])
