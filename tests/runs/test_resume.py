import signal

import pytest
import torch

from sparselight.cli import main

pytestmark = pytest.mark.slow

# Dropout and workers, so that every source of randomness takes part.
RECIPE = ["trainer.max_epochs=3", "network.first=dropout", "data.num_workers=1"]


def weights(folder):
    return torch.load(folder / "checkpoints/last.ckpt", weights_only=True)["state_dict"]


@pytest.mark.parametrize(
    ("fault", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("kill_in_write", -signal.SIGKILL)]
)
def test_a_resumed_run_ends_with_the_same_weights(train, shell, tmp_path, fault, status):
    whole, _ = train(*RECIPE)
    stop = [
        f"+callbacks.fault.kind={fault}",
        "+callbacks.fault.step=4",
        f"+callbacks.fault.once={tmp_path}/once",
    ]
    shell(*RECIPE, *stop, "hydra.run.dir=cut", status=status)
    assert torch.load(tmp_path / "cut/checkpoints/last.ckpt")["epoch"] == 0
    assert main(["train", "resume=cut"]) == 0
    torch.testing.assert_close(weights(tmp_path / "cut"), weights(whole), rtol=0, atol=0)


def test_a_finished_run_can_be_given_more_epochs(train):
    folder, _ = train()
    assert main(["train", f"resume={folder}", "trainer.max_epochs=4"]) == 0
    assert torch.load(folder / "checkpoints/last.ckpt")["global_step"] == 12


def test_a_moved_run_remembers_its_best_epoch(train, tmp_path):
    # The first epoch has the lowest step, so it stays the best.
    folder, _ = train("trainer.max_epochs=1", "monitor.metric=step")
    folder.rename(tmp_path / "moved")
    assert main(["train", "resume=moved", "trainer.max_epochs=2"]) == 0
    checkpoints = (tmp_path / "moved/checkpoints" / name for name in ("best.ckpt", "last.ckpt"))
    assert [torch.load(path)["epoch"] for path in checkpoints] == [0, 1]


def test_a_users_own_shuffling_resumes_exactly(train, own_data):
    whole, _ = train(*own_data, "scheduler=none", "trainer.max_epochs=3")
    cut, _ = train(*own_data, "scheduler=none", "trainer.max_epochs=1", name="cut")
    assert main(["train", f"resume={cut}", "trainer.max_epochs=3"]) == 0
    torch.testing.assert_close(weights(cut), weights(whole), rtol=0, atol=0)
