"""Who starts the ranks. SLURM's variables are mocked, with the values that a real one sets."""

import json
import os
import signal
import socket
from pathlib import Path

import pytest
import torch

from run_files import QUICK
from sparselight.cli import main

pytestmark = pytest.mark.slow

DDP = ["trainer=ddp", "trainer.devices=2"]
JOB = {"SLURM_JOB_ID": "71", "SLURM_JOB_NAME": "job", "SLURM_NNODES": "1", "SLURM_NODEID": "0"}
SCRIPT = JOB | {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "ENVIRONMENT": "BATCH"}
SHELL = JOB | {"SLURM_JOB_NAME": "interactive", "SLURM_NTASKS": "2"}


def loopback():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    interface = socket.if_indextoname(1)
    return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": interface}


def srun(tasks=2):
    shared = SCRIPT | loopback() | {"SLURM_NTASKS": str(tasks), "SLURM_STEP_ID": "0"}
    return [shared | {"SLURM_PROCID": str(n), "SLURM_LOCALID": str(n)} for n in range(tasks)]


def torchrun(processes=2):
    count = str(processes)
    shared = {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    shared |= loopback()
    return [shared | {"RANK": str(n), "LOCAL_RANK": str(n)} for n in range(processes)]


@pytest.fixture
def inside(monkeypatch):
    def enter(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return enter


@pytest.fixture
def together(start):
    """Run one command in each environment at once; gives what each printed."""

    def run(environments, *overrides, status=0):
        processes = [start(*overrides, env=variables) for variables in environments]
        printed = [process.communicate(timeout=120)[0] for process in processes]
        assert [process.returncode for process in processes] == [status] * len(printed), printed
        return printed

    return run


def witnessed(pattern, fact):
    return [json.loads(path.read_text())[fact] for path in sorted(Path().glob(pattern))]


@pytest.mark.parametrize("where", ["script", "task"])
def test_one_device_runs_in_a_job_of_four_tasks(train, inside, where):
    inside(SCRIPT | {"SLURM_NTASKS": "4"} if where == "script" else srun(4)[3])
    folder, _ = train(*QUICK)
    assert main(["evaluate", f"model={folder}/model.safetensors", "output=scored"]) == 0
    assert Path("scored/confusion/test.csv").exists()


@pytest.mark.parametrize(
    ("launch", "overrides"),
    [
        (torchrun, []),
        (torchrun, ["trainer.devices=3"]),
        (srun, ["trainer=ddp", "trainer.devices=4"]),
    ],
)
def test_processes_that_the_trainer_does_not_expect_are_refused(
    fails, tiny, inside, launch, overrides
):
    inside(launch()[0])
    assert "add trainer=ddp trainer.devices=2" in fails("train", *tiny, *overrides)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "variables", [SHELL, SCRIPT | {"SLURM_NTASKS": "2"}], ids=["salloc", "sbatch"]
)
def test_a_sweep_starts_its_own_ranks_where_no_srun_did(tiny, faults, inside, variables):
    inside(variables | loopback())
    assert main(["train", "-m", *tiny, *faults, *QUICK, *DDP, "hydra.sweep.dir=sweep"]) == 0
    assert witnessed("sweep/*/rank*.json", "ranks") == [2, 2]


def test_two_tasks_share_one_default_folder_and_prepare_the_data_once(together):
    data = ["~data", "+data._target_=their_data.Downloading"]
    first, second = together(srun(), *QUICK, "trainer=ddp", *data)
    assert witnessed("runs/*/rank*.json", "ranks") == [2, 2]
    assert len(list(Path("runs").iterdir())) == 1
    assert len(Path("prepared").read_text().split()) == 1
    assert ("Run folder" in first, "Run folder" in second) == (True, False)


@pytest.mark.parametrize("place", ["trainer.plugins", "trainer.strategy.cluster_environment"])
def test_an_environment_that_the_config_names_is_the_one_asked(train, faults, inside, place):
    inside(srun()[1])
    own = "{_target_:pytorch_lightning.plugins.environments.LightningEnvironment}"
    train(*faults, *QUICK, *DDP, f"{place}={own}")
    assert witnessed("run/rank*.json", "ranks") == [2, 2]


def test_ranks_that_we_start_prepare_the_data_once(train, own_data):
    train(*QUICK, *DDP, *own_data[:-1], "+data._target_=their_data.Downloading")
    assert len(Path("prepared").read_text().split()) == 1


def test_what_the_first_rank_refuses_ends_the_others_too(together):
    Path("config.yaml").write_text("mine")
    for printed in together(srun(), *DDP, "hydra.run.dir=.", status=2):
        assert "would replace config.yaml" in printed


def test_both_tasks_of_a_trial_skip_it_once_it_is_finished(together):
    def tasks():
        return [variables | {"SLURM_NTASKS_PER_NODE": "2"} for variables in srun()]

    sweep = ["-m", *QUICK, *DDP, "hydra.sweep.dir=sweep"]
    assert "Started" in together(tasks(), *sweep)[0]
    assert witnessed("sweep/*/rank*.json", "ranks") == [2, 2]
    assert "Started" not in together(tasks(), *sweep)[0]


@pytest.fixture
def scontrol(tmp_path):
    """A stand-in that notes its arguments and kills the job, as a requeue does."""
    script = tmp_path / "bin/scontrol"
    script.parent.mkdir()
    script.write_text('#!/bin/sh\necho "$@" > asked\nkill -KILL $PPID\n')
    script.chmod(0o755)
    return {"PATH": f"{script.parent}{os.pathsep}{os.environ['PATH']}"}


@pytest.mark.parametrize("folder", [[], ["hydra.run.dir=runs/named"]], ids=["default", "named"])
def test_a_requeued_job_resumes(train, shell, scontrol, folder):
    whole, _ = train()
    job = srun(1)[0] | scontrol
    fault = [f"+callbacks.fault.{pair}" for pair in ("kind=SIGUSR1", "step=4", "once=once")]
    shell(*fault, *folder, env=job, status=-signal.SIGKILL)
    assert Path("asked").read_text() == "requeue 71\n"
    shell(*fault, *folder, env=job | {"SLURM_RESTART_COUNT": "1"})
    assert witnessed("runs/*/rank0.json", "first_epoch") == [1]
    (resumed,) = Path("runs").iterdir()
    weights = (torch.load(run / "checkpoints/last.ckpt")["state_dict"] for run in (resumed, whole))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_only_the_same_command_of_the_same_job_counts_as_requeued(train, faults, inside):
    inside(SCRIPT)
    train(*faults, *QUICK)
    for changed, overrides in (
        ({}, []),
        ({"SLURM_RESTART_COUNT": "1"}, ["seed=1"]),
        ({"SLURM_RESTART_COUNT": "2", "SLURM_JOB_ID": "72"}, ["seed=1"]),
    ):
        inside(changed)
        train(*faults, *QUICK, *overrides)
    assert len(list(Path("run").glob("earlier-*"))) == 3


def test_a_requeued_sweep_goes_on_in_its_default_folder(tiny, inside, capsys):
    for restarts, started in (("0", 1), ("1", 0)):
        inside(SCRIPT | {"SLURM_RESTART_COUNT": restarts})
        assert main(["train", "-m", *tiny, *QUICK]) == 0
        assert capsys.readouterr().out.count("Started") == started
    assert len(list(Path("runs").iterdir())) == 1


def test_a_new_run_does_not_start_from_lightnings_requeue_checkpoint(train, faults, inside):
    folder, _ = train(*QUICK)
    (folder / "hpc_ckpt_1.ckpt").write_bytes((folder / "checkpoints/last.ckpt").read_bytes())
    inside(srun(1)[0])
    train(*faults, *QUICK, "trainer.max_epochs=2")
    assert witnessed("run/rank0.json", "first_epoch") == [0]


def test_ranks_pool_a_small_variance_around_a_large_mean(monkeypatch):
    from sparselight.ops import synchronized

    parts = (3.1e8 + torch.randn(50, 2, dtype=torch.float64)).split([20, 30])
    sums = []

    def all_reduce(tensor, group):  # the second call gets the first rank's share added
        sums.append(tensor.clone())
        tensor.copy_(sum(sums))

    monkeypatch.setattr(torch.distributed, "all_reduce", all_reduce)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda group: 2)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda group: len(sums))
    for part in parts:
        pooled = synchronized.pooled_moments(
            part.mean(0), part.var(0, correction=0), len(part), None
        )
    torch.testing.assert_close(pooled[1], torch.cat(parts).var(0, correction=0), rtol=1e-6, atol=0)
