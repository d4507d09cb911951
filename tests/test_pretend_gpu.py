"""The counter behind `benchmarks.cuda_counts`, on planted examples of what it must notice."""

import pytest
import torch

import sparselight as sl
from helpers import random_sparse
from pretending import pretend_gpu


class ReadsInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.sum()

    @staticmethod
    def backward(ctx, grad):
        return grad.new_full((4,), grad.tolist())


WAITING = [
    *("x[0].item()", "bool(x[0])", "int(rows[0])", "float(x[0])", "range(rows[0])", "x[:rows[1]]"),
    *("x.tolist()", "x.cpu()", "x.to('cpu')", "x.to(host.device)", "x.to(host)", "x.cpu().numpy()"),
    *("torch.equal(x, x)", "torch.allclose(x, x)", "torch.tensor([x[0]])"),
    *("x.nonzero()", "torch.where(mask)", "rows.unique()", "rows.unique_consecutive()"),
    *("rows.unique(dim=0)", "x.masked_select(mask)", "rows.bincount(minlength=9)"),
    *("x[mask]", "x[None][:, mask]", "x[mask] = x[0]", "x[[1, 0]]", "x[host.long()]", "x[0] = 5"),
    *("x.repeat_interleave(rows)", "torch.repeat_interleave(rows)"),
    *("torch.tensor(3, device=x.device)", "torch.tensor([3], device='cuda')", "x.new_tensor([1])"),
    *("torch.as_tensor([3], device=x.device)", "torch.tensor([3]).to(x.device)"),
    *("torch.from_numpy(host.numpy()).to(x)", "torch.arange(3).cuda()", "(host + 1).cuda()"),
    *("pinned.cuda()", "pinned.to(x.device)", "x.copy_(pinned)", "pinned.copy_(x)"),
    *("host.to('cuda', non_blocking=True)", "x.copy_(host, non_blocking=True)"),
    *("(pinned + 1).cuda(non_blocking=True)", "torch.cuda.synchronize()"),
    "ReadsInBackward.apply(x.requires_grad_()).backward()",
]

# What does not wait, with its launches.
NOT_WAITING = {
    "x + 1": 1,
    "x.add_(1).sum()": 2,
    "x[rows]": 1,
    "x.double()": 1,
    "x.new_zeros(3)": 1,
    "x * torch.tensor(2.0)": 1,
    "x[:2].copy_(x[2:])": 1,
    "torch.full((), 3, device=x.device)": 1,
    "torch.repeat_interleave(rows, output_size=6)": 1,
    "pinned.to('cuda', non_blocking=True) + 1": 2,
    "host.pin_memory()[1:].cuda(non_blocking=True)": 1,
    "x.copy_(pinned, non_blocking=True)": 1,
    "x.requires_grad_().sum().backward()": 3,  # the first gradient, and a copy into `grad`
    "x.view(2, 2).T[0].detach(), x.split(2), x.to(x.device), x.float(), x.contiguous()": 0,
    "x.new_empty(3), torch.empty_like(x), torch.empty(3, device=x.device)": 0,
    "(host + 1).sum().item(), host.tolist(), host[host > 0], torch.tensor(0.0).add_(1).item()": 0,
}


def counts_of(statement):
    gpu = pretend_gpu()
    names = {"x": torch.rand(4), "rows": torch.arange(4), "mask": torch.arange(4) > 1}
    names |= {"host": gpu.to_host(torch.ones(4)), "pinned": gpu.to_host(torch.ones(4), pinned=True)}
    with gpu.running() as counts:
        exec(statement, globals() | names)
    return counts


@pytest.mark.parametrize("statement", WAITING)
def test_each_way_to_wait_counts_once(statement):
    assert counts_of(statement).synchronisations.total() == 1


@pytest.mark.parametrize(("statement", "launches"), NOT_WAITING.items())
def test_queued_work_counts_as_launches_only(statement, launches):
    counts = counts_of(statement)
    assert (counts.launches.total(), counts.synchronisations) == (launches, {})


def test_a_wait_names_its_line_and_torch_is_left_as_it_was():
    assert list(counts_of("\nx.nonzero()").synchronisations) == ["nonzero at <string>:2"]
    assert torch.ones(1).device == torch.device("cpu")
    assert "tolist" not in vars(torch.Tensor)


def test_attention_waits_for_its_patches_and_not_again_for_each_block():
    gpu = pretend_gpu()
    block = {"attention_mixer": {"heads": 2, "patch_size": 16, "drop_path": 0.1}}

    def waits(depth):
        layers = [block | {"repeat": depth}, "drop_path"]
        network = sl.build_network("unet", layers=layers, in_channels=12, dim=2)
        x = random_sparse((12, 12), 12)
        with gpu.running() as counts:
            network(x).features.sum().backward()
        return counts.synchronisations.total()

    waits(1)  # the first call copies the Hilbert curve's tables
    assert waits(1) == waits(5) == 2
