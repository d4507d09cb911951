"""Scores and batch norm in two processes, against the same on all the rows together."""

import socket

import pytest

from helpers import run_python

SCRIPT = """
import os, torch
from torch import distributed, nn
from torch.nn import functional
from torchmetrics.functional import classification, r2_score
from sparselight import ops
from sparselight.datamodules import Classes
from sparselight.tasks import Regression, Segmentation, Sums

torch.set_num_threads(1)
rank = int(os.fork() == 0)
distributed.init_process_group("gloo", "file://" + {store!r}, rank=rank, world_size=2)
close = torch.testing.assert_close

for heights in [(7, 12), (9, 0), (1, 1), (0, 1), (0, 0)]:
    torch.manual_seed(0)
    rows = sum(heights)
    own = lambda tensor: tensor.detach().split(heights)[rank].clone()
    x, grad = torch.randn(2, rows, 3, dtype=torch.float64)

    ours, theirs = (torch.arange(1.0, 7, dtype=x.dtype).view(2, 3) for _ in range(2))
    part = own(x).requires_grad_()
    y = ops.batch_norm(part, *ours, training=True, group=distributed.group.WORLD)
    y.backward(own(grad))
    if rows > 1:
        whole = x.clone().requires_grad_()
        expected = functional.batch_norm(whole, *theirs, training=True)
        expected.backward(grad)
        close((y, part.grad), (own(expected), own(whole.grad)))
    else:
        assert not y.any() and not part.grad.any()
    close(ours, theirs)

    if rows > 2:
        labels = torch.arange(rows) % 4 - 1
        task, sums = Segmentation(nn.Identity()).eval(), Sums()
        task.score_outputs(own(x), Classes(own(labels)), sums)
        scores, counted = task.scores(sums.pop_totals()), (x[labels >= 0], labels[labels >= 0], 3)
        assert scores["accuracy"] == classification.multiclass_accuracy(*counted, "micro")
        assert scores["mean_iou"] == classification.multiclass_jaccard_index(*counted, "none").mean()

        task, values = Regression(nn.Identity()).eval(), grad[:, 0].log()
        task.step((own(x)[:, :1], own(values)), sums)
        known = ~values.isnan()
        close(task.scores(sums.pop_totals())["r2"], r2_score(x[known, 0], values[known]))

distributed.destroy_process_group()
assert rank or os.wait()[1] == 0
"""


@pytest.mark.slow
def test_two_ranks_give_what_all_their_rows_give_together(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    run_python(SCRIPT.format(store=str(tmp_path / "store")))


LIST_STATES = """
import os, torch
from torch import distributed, nn
from sparselight.datamodules import Classes
from sparselight.tasks import Classification, Regression, Sums

def scores(rows):
    torch.manual_seed(0)
    outputs, labels, sums = torch.randn(12, 3), torch.arange(12) % 3, Sums()
    task = Classification(nn.Identity(), metrics=["AUROC", "AveragePrecision", "CalibrationError"])
    task.eval().score_outputs(outputs[rows], Classes(labels[rows]), sums)
    found = task.scores(sums.pop_totals())
    metrics = ["SpearmanCorrCoef", "KendallRankCorrCoef", "PearsonCorrCoef"]
    task = Regression(nn.Identity(), metrics=metrics).eval()
    task.step((outputs[rows, :1], outputs[rows, 1]), sums)
    return found, task.scores(sums.pop_totals())

torch.set_num_threads(1)
expected = scores(slice(None))
rank = next((rank for rank in (1, 2) if os.fork() == 0), 0)
distributed.init_process_group("gloo", "file://" + {store!r}, rank=rank, world_size=3)
for edges in [(0, 0, 5, 12), (0, 12, 12, 12), (0, 1, 7, 12)]:
    torch.testing.assert_close(scores(slice(*edges[rank : rank + 2])), expected)
distributed.destroy_process_group()
assert rank or os.wait()[1] == os.wait()[1] == 0
"""


@pytest.mark.slow
def test_a_metric_that_keeps_its_rows_bears_ranks_without_any(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    run_python(LIST_STATES.format(store=str(tmp_path / "store")))
