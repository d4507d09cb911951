"""Puts the operator tests on a GPU, although they name no device.

`torch.set_default_device` would also place the operators' own tensors, and so hide one that they
forget to place. It would also draw other random numbers than those on which the tests are known to
pass.
"""

import sys
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode

TESTS = str(Path(__file__).parents[1])
FACTORIES = {
    *(torch.tensor, torch.empty, torch.zeros, torch.ones, torch.full, torch.eye),
    *(torch.arange, torch.linspace, torch.logspace),
    *(torch.rand, torch.randn, torch.randint, torch.randperm),
}


class InputsOn(TorchFunctionMode):
    """A tensor that a test or a layer's constructor makes is made on the CPU, and then moved."""

    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        is_unplaced = function in FACTORIES and kwargs.get("device") is None
        if is_unplaced and _makes_inputs(sys._getframe(1)):
            return result.detach().to(self.device).requires_grad_(result.requires_grad)
        return result


def _makes_inputs(frame):
    while frame.f_code.co_name == "__torch_function__":  # such as the network builder's mode
        frame = frame.f_back
    if frame.f_code.co_name == "__init__":
        return isinstance(frame.f_locals.get("self"), torch.nn.Module)
    return frame.f_code.co_filename.startswith(TESTS)
