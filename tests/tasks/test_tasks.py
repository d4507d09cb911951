import pytest
import torch
from pytorch_lightning import Trainer
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import sparselight as sl
from helpers import sparse
from sparselight.configs import compose
from sparselight.datamodules import Pendigits, PointBatch
from sparselight.datamodules.transforms import Jitter
from sparselight.tasks import Autoencoding, Classification, Segmentation
from sparselight.tasks.scores import Sums


@pytest.mark.parametrize("classes", [3, 9])
def test_scores_weigh_each_sample_once_and_skip_ignored_ones(classes):
    logits, targets = torch.randn(23, classes), torch.randint(classes, (23,))
    targets[:6] = -1  # the whole first batch, and part of the second
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    loader = DataLoader(TensorDataset(logits, targets), batch_size=5)
    (scores,) = trainer.test(Classification(torch.nn.Identity()), loader, verbose=False)
    assert scores.pop("test/objective") == scores["test/loss"]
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


def score(task, batches):
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    return trainer.test(task, [batches], verbose=False)[0]


def test_votes_average_their_logits():
    votes, target = [torch.tensor([[0.0, 1.0]]), torch.tensor([[2.0, 0.0]])], torch.tensor([0])
    scores = score(Classification(torch.nn.Identity()), iter([(votes, target)]))
    assert scores["test/loss"] == pytest.approx(
        functional.cross_entropy(torch.tensor([[1.0, 0.5]]), target).item()
    )
    assert (scores["test/accuracy_after_vote/1"], scores["test/accuracy"]) == (0, 1)


def test_the_data_gives_differently_augmented_votes():
    (first, second), targets = next(
        iter(Pendigits(votes=2, transforms=[Jitter(1)]).test_dataloader())
    )
    assert first.batch_size == second.batch_size == len(targets)
    assert not torch.equal(first.to_dense(), second.to_dense())


def test_class_weights_and_smoothing_are_torchs():
    logits, targets, weights = torch.randn(9, 3), torch.randint(-1, 3, (9,)), [0.5, 2.0, 1.0]
    task = Classification(torch.nn.Identity(), class_weights=weights, label_smoothing=0.2)
    expected = functional.cross_entropy(
        logits, targets, torch.tensor(weights), ignore_index=-1, label_smoothing=0.2
    )
    torch.testing.assert_close(task.step((logits, targets), Sums())["loss"], expected)


def test_segmentation_scores_points_not_sites():
    x = sparse([[0, 0], [0, 1]], [[1, 0, 0], [0, 1, 0]])
    batch = PointBatch(x, torch.tensor([0, 0, 1, 1, -1]), torch.tensor([0, 0, 0, 1, 1]))
    scores = score(Segmentation(torch.nn.Identity(), classes=["a", "b", "absent"]), iter([batch]))
    del scores["test/loss"], scores["test/objective"]
    assert scores == pytest.approx(
        {"test/accuracy": 3 / 4, "test/iou/a": 2 / 3, "test/iou/b": 1 / 2, "test/mean_iou": 7 / 12}
    )


def test_a_vae_learns_to_grow_the_sites_of_its_input():
    spec = compose("network=vae", "network.widths=[16,16,16]", "network.latent=2").network
    task = Autoencoding(sl.build_network(spec, in_channels=1, dim=2, spatial_size=8), beta=0.01)
    x = sl.SparseTensor.from_dense(torch.stack([torch.eye(8), torch.eye(8).flip(0)])[:, None])
    optimizer = torch.optim.Adam(task.parameters(), 0.01)
    for _ in range(150):
        optimizer.zero_grad()
        task.step((x, torch.zeros(2)), Sums())["loss"].backward()
        optimizer.step()
    assert torch.equal(task.eval()(x).coords, x.coords)
    assert task.generate(torch.randn(3, *task.latent_shape)).to_dense().shape == (3, 1, 8, 8)


def test_the_objective_is_the_weighted_mean_that_is_minimised():
    logits, targets, weights = torch.randn(9, 3), torch.randint(-1, 3, (9,)), [5.0, 9.0, 2.0]
    task = Classification(torch.nn.Identity(), class_weights=weights, label_smoothing=0.2)
    scores = score(task, iter(zip(logits.split(4), targets.split(4), strict=True)))
    expected = functional.cross_entropy(
        logits, targets, torch.tensor(weights), ignore_index=-1, label_smoothing=0.2
    )
    assert scores["test/objective"] == pytest.approx(expected.item(), rel=1e-5)


def test_nothing_counted_is_no_perfect_score():
    batch = (torch.randn(2, 3), torch.tensor([-1, -1]))
    scores = score(Classification(torch.nn.Identity()), iter([batch]))
    assert torch.tensor(list(scores.values())).isnan().all()
