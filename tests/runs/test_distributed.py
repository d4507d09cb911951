"""Two CPU processes on the loopback interface."""

import csv
import json
import socket
import time

import pytest
import torch

pytestmark = pytest.mark.slow


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.parametrize("nodes", [1, 2])
def test_two_ranks_equal_one_process_on_the_same_global_batch(
    train, start, shell, tmp_path, nodes, monkeypatch
):
    """Of 11 samples in batches of 4, the second step leaves rank 1 with nothing."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    (tmp_path / "digits").mkdir()
    for split, count in (("train", 11), ("val", 5)):
        rows = (
            ",".join(map(str, [*torch.randint(99, (8,)).tolist(), n % 3])) for n in range(count)
        )
        (tmp_path / "digits" / f"{split}.csv").write_text("\n".join(rows))
    recipe = [
        "data=strokes",
        "data.path=digits",
        "~data.transforms",
        "scheduler=none",
        "trainer.max_epochs=1",
    ]
    alone, metrics = train(*recipe, "data.batch_size=8")

    recipe += [
        "data.batch_size=4",
        "trainer=ddp",
        f"trainer.num_nodes={nodes}",
        f"trainer.devices={2 // nodes}",
    ]
    if nodes == 1:
        shell(*recipe, "hydra.run.dir=node0")
    else:
        torchrun = [
            "-m",
            "torch.distributed.run",
            "--nnodes=2",
            "--master-addr=127.0.0.1",
            f"--master-port={free_port()}",
        ]
        processes = [
            start(*recipe, f"hydra.run.dir=node{n}", launcher=[*torchrun, f"--node-rank={n}"])
            for n in range(2)
        ]
        outputs = [process.communicate(timeout=240)[0] for process in processes]
        assert [process.returncode for process in processes] == [0, 0], "\n".join(outputs)
        assert not (tmp_path / "node1").exists()

    ours, theirs = (
        torch.load(run / "checkpoints/last.ckpt") for run in (tmp_path / "node0", alone)
    )
    torch.testing.assert_close(ours["state_dict"], theirs["state_dict"], rtol=1e-3, atol=1e-4)
    # The momentum buffers are sums of the two steps' gradients.
    torch.testing.assert_close(
        *(c["optimizer_states"][0]["state"] for c in (ours, theirs)), rtol=1e-3, atol=1e-4
    )
    assert json.loads((tmp_path / "node0/metrics.json").read_text())["val/loss"] == pytest.approx(
        metrics["val/loss"], rel=1e-3
    )
    matrix = list(csv.reader((tmp_path / "node0/confusion/val.csv").read_text().splitlines()))
    assert sum(int(cell) for row in matrix[1:] for cell in row[1:]) == 5


def test_the_ranks_end_when_the_command_is_killed(start, tmp_path):
    endless = ["trainer.max_epochs=100000", "hydra.run.dir=run"]
    process = start("trainer=ddp", "trainer.devices=2", *endless, real=True)
    while not (tmp_path / "run/rank1.json").exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.1)
    process.kill()
    process.communicate(timeout=60)  # the ranks hold its output open for as long as they live
    assert not (tmp_path / "run/metrics.json").exists()
