import pytest
import torch
from pytorch_lightning import Trainer
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from sparselight.tasks import Classification


@pytest.mark.parametrize("classes", [3, 9])
def test_scores_weigh_each_sample_once_and_skip_ignored_ones(classes):
    logits, targets = torch.randn(23, classes), torch.randint(classes, (23,))
    targets[:6] = -1  # the whole first batch, and part of the second
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    loader = DataLoader(TensorDataset(logits, targets), batch_size=5)
    (scores,) = trainer.test(Classification(torch.nn.Identity()), loader, verbose=False)
    logits, targets = logits[6:], targets[6:]
    ranks = (logits > logits.gather(1, targets[:, None])).sum(1)
    assert scores == pytest.approx(
        {
            "test/loss": functional.cross_entropy(logits, targets).item(),
            "test/accuracy": (ranks == 0).float().mean().item(),
            "test/top5_accuracy": (ranks < 5).float().mean().item(),
        },
        rel=1e-5,
    )
