"""An error says what happened, and as early as it can be known."""

import os
import signal
import time
from pathlib import Path

import pytest
from hydra.core.config_store import ConfigStore
from torch.utils.data import DataLoader

from sparselight.cli import main
from sparselight.utils import signals

pytestmark = pytest.mark.slow


def datasets(**labels):
    splits = (f"++data.{s}={{_target_:their_data.Labelled,label:{n}}}" for s, n in labels.items())
    encoder = "++data.encoder={_target_:sparselight.datamodules.StrokeEncoder}"
    return ["data=datasets", "data.classes=2", encoder, *splits, "hydra.run.dir=run"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"train": -1, "val": 0}, "every label of the training split is ignored"),
        ({"train": "null", "val": -1}, "every label of the validation split is ignored"),
        ({"train": "null", "val": 0, "test": -1}, "test=false leaves it out"),
        ({"train": 7.53, "val": 0}, "got 7.53"),
        ({"train": 2, "val": 0}, "labels must be from 0 to 1"),
    ],
)
def test_unusable_labels_are_an_error_before_training(fails, tiny, faults, labels, message):
    assert message in fails("train", *tiny, *faults, *datasets(**labels))
    assert not Path("run").exists()


def test_an_unlabelled_test_split_can_be_left_out(tiny, faults):
    data = datasets(train="null", val=0, test=-1)
    assert main(["train", *tiny, *faults, *data, "test=false"]) == 0


def test_a_validation_strip_moves_to_where_the_labels_are(train):
    rows = (f"{x},0,0,{(2, 6)[x % 2] if x < 50 else 1}" for x in range(100))
    Path("scan.csv").write_text("\n".join(["x,y,z,label", *rows]))
    words = ["data=scans", "task=segmentation", "network=unet", "data.path=scan.csv"]
    words += ["+data.label_map={ground:2,building:6}", "trainer.max_epochs=1"]
    _, metrics = train(*words, tiny=False)
    assert {"val/iou/ground", "val/iou/building"} <= metrics.keys()


def test_running_out_of_memory_is_no_mistake_in_the_config(fails, tiny, faults):
    line = fails("train", *tiny, *faults, "++network.first={_target_:faults.Greedy}", status=1)
    assert line.startswith("error: out of memory")
    assert "data.batch_size" in line


@pytest.mark.parametrize("error", [ValueError, TypeError, IndexError, RuntimeError])
def test_a_fault_in_a_users_code_keeps_its_traceback(tiny, faults, error):
    layer = f"++network.first={{_target_:faults.Buggy,error:{error.__name__}}}"
    with pytest.raises(error, match="planted") as raised:
        main(["train", *tiny, *faults, layer])
    assert raised.traceback[-1].path.name == "faults.py"


def test_a_users_constructor_may_refuse_a_value_but_its_faults_are_faults(fails, tiny, faults):
    for place in ("network.first", "callbacks.own"):
        words = ["train", *tiny, *faults, f"++{place}={{_target_:faults.Unbuildable}}"]
        assert fails(*words, f"+{place}.error=ValueError").endswith("planted")
        with pytest.raises(Exception, match="planted"):
            main([*words, f"+{place}.error=ZeroDivisionError"])


@pytest.mark.parametrize("workers", [0, 2])
def test_ctrl_c_ends_quietly_with_130(start, wait_for, workers):
    process = start(f"data.num_workers={workers}", "trainer.max_epochs=9999", "hydra.run.dir=run")
    wait_for("run/checkpoints/last.ckpt", process)
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    printed = process.communicate(timeout=60)[0]
    assert process.returncode == 130, printed
    assert "Traceback" not in printed
    assert "Continue with: sparselight train resume=" in printed


def interrupted(work):
    """Run `work`, which sends Ctrl-C, and wait for the interrupt."""

    def work_and_wait():
        with signals.interruptible():
            work()
            for _ in range(600):
                time.sleep(0.05)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            work_and_wait()
    finally:
        signal.signal(signal.SIGINT, before)


def test_an_interrupt_that_lands_in_a_finalizer_is_raised_afterwards():
    class Unlucky:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    interrupted(Unlucky)


def test_an_interrupt_waits_until_a_loader_has_started():
    started = []

    class Unlucky(list):
        def __iter__(self):
            signal.raise_signal(signal.SIGINT)
            started.append(True)
            return super().__iter__()

    interrupted(lambda: iter(DataLoader([0], batch_sampler=Unlucky([[0]]))))
    assert started


def test_a_loader_that_never_starts_can_be_interrupted(monkeypatch):
    monkeypatch.setattr(signals, "_MOST_DELAYS", 2)

    class Stuck(list):
        def __iter__(self):
            signal.raise_signal(signal.SIGINT)
            for _ in range(600):
                time.sleep(0.05)
            pytest.fail("the interrupt was put off for ever")

    interrupted(lambda: iter(DataLoader([0], batch_sampler=Stuck())))


def test_only_a_plugin_of_the_sweep_extra_asks_for_that(fails, monkeypatch):
    assert fails("train", "-m", "hydra/launcher=jobib").endswith("did you mean 'joblib'?")
    monkeypatch.delitem(ConfigStore.instance().repo["hydra"]["launcher"], "joblib.yaml")
    line = fails("train", "-m", "hydra/launcher=joblib")
    assert "hydra/launcher=joblib needs the sweep extra" in line
    assert line.endswith("-m pip install 'sparselight[sweep]'")


def test_an_error_in_training_stands_alone_below_the_progress_bar(shell):
    output = shell("trainer.enable_progress_bar=true", "+callbacks.fault.kind=diverge", status=1)
    assert "Epoch 0" in output
    assert output.splitlines()[-1].startswith("error: the loss is nan")


def test_a_key_that_only_the_swept_files_have_needs_two_plus_signs(fails):
    assert "write ++data.path=" in fails("train", "-m", "data=shapes,scans", "data.path=tiles")
