import copy

import pytest
import torch
from torch import nn

from sparselight.tasks import Classification, KernelMuon
from sparselight.tasks.restoring import training_arguments


def stepped(optimizer, parameters, seeds):
    for seed in seeds:
        for parameter in parameters:
            noise = torch.randn(parameter.numel(), generator=torch.Generator().manual_seed(seed))
            parameter.grad = noise.view_as(parameter)
        optimizer.step()


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (12, 1, 2)])
def test_kernels_move_as_with_torchs_muon_and_the_rest_as_with_adamw(shape):
    ours = [nn.Parameter(torch.zeros(size)) for size in (shape, (5, 3), (5,))]
    theirs = [nn.Parameter(torch.zeros_like(own).flatten(min(own.dim() - 1, 1))) for own in ours]
    stepped(KernelMuon(ours, lr=0.1), ours, range(3))
    muon = torch.optim.Muon(theirs[:1], 0.1, 0.05, 0.92, adjust_lr_fn="match_rms_adamw")
    stepped(muon, theirs[:1], range(3))
    stepped(
        torch.optim.AdamW(theirs[1:], 0.1, (0.9, 0.99), weight_decay=0.05), theirs[1:], range(3)
    )
    # Torch iterates in bfloat16.
    assert (ours[0].flatten(1) - theirs[0]).norm() < 0.04 * theirs[0].norm()
    assert all(map(torch.equal, ours[1:], theirs[1:]))
    assert ours[0].grad is not None


def test_a_saved_state_goes_on_alike():
    first = [nn.Parameter(torch.ones(4, 2, 3)), nn.Parameter(torch.ones(4))]
    optimizer = KernelMuon(first)
    stepped(optimizer, first, range(2))
    second = copy.deepcopy(first)
    resumed = KernelMuon(second)
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    stepped(optimizer, first, [2])
    stepped(resumed, second, [2])
    assert all(map(torch.equal, first, second))


def test_a_checkpoint_names_it():
    record = Classification(nn.Linear(2, 2), optimizer=KernelMuon).saved_description()["training"]
    assert training_arguments(record)["optimizer"].func is KernelMuon
