import signal

import pytest
import torch

from sparselight.cli import main

# Dropout and workers, so that every source of randomness takes part.
RECIPE = ["trainer.max_epochs=3", "network.first=dropout", "data.num_workers=1"]


def weights(folder):
    return torch.load(folder / "checkpoints/last.ckpt", weights_only=True)["state_dict"]


@pytest.mark.parametrize(
    ("fault", "status"), [("SIGINT", 1), ("SIGTERM", 143), ("kill_in_write", -signal.SIGKILL)]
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
