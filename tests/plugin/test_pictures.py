"""Where the callbacks' pictures go."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import pytorch_lightning
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from plugin_parts import blobs, both_packages, scans, small_network, small_unet, trainer
from sparselight.callbacks import Confusion, SamplePictures, ScanViews, ValuePlots
from sparselight.tasks import Classification, Regression, Segmentation


def show_samples(logger, package=pytorch_lightning):
    pytorch_lightning.seed_everything(0, verbose=False)
    options = {"max_steps": 1, "limit_val_batches": 0, "enable_checkpointing": False}
    fit = trainer(package, logger=logger, callbacks=[SamplePictures()], **options)
    fit.fit(Classification(small_network()), blobs())


@both_packages
def test_tensorboard_and_a_file_get_the_same_picture(package):
    show_samples(package.loggers.TensorBoardLogger("board", "", ""), package)
    assert not list(Path().rglob("*.png"))
    show_samples(False, package)
    (event,) = EventAccumulator("board").Reload().Images("train/samples")
    Path("logged").write_bytes(event.encoded_image_string)
    with Image.open("logged") as logged, Image.open("pictures/train_samples.png") as written:
        assert np.array_equal(logged, written)
        assert np.ptp(written) > 100


@pytest.mark.parametrize("name", ["WandbLogger", "MLFlowLogger", "CometLogger"])
def test_each_service_gets_the_call_that_it_has(name):
    service = mock.Mock(["log_image"])
    members = {"experiment": service, "run_id": "run", "name": "", "version": ""}
    members |= dict.fromkeys(("log_metrics", "log_hyperparams"), lambda *_, **__: None)
    members |= {"log_image": service.log_image} if name == "WandbLogger" else {}
    show_samples(type(name, (pytorch_lightning.loggers.Logger,), members)())
    expected = {
        "WandbLogger": mock.call("train/samples", [mock.ANY], 0),
        "MLFlowLogger": mock.call("run", mock.ANY, key="train/samples", step=0),
        "CometLogger": mock.call(mock.ANY, name="train/samples", step=0),
    }
    assert service.log_image.mock_calls == [expected[name]]
    assert not Path("pictures").exists()


def test_a_csv_logger_gets_files_beside_its_table(tmp_path):
    data, logger = scans(tmp_path / "tiles"), pytorch_lightning.loggers.CSVLogger("logs")
    fit = trainer(logger=logger, callbacks=[Confusion(), ScanViews()])
    fit.validate(Segmentation(small_unet(data)), data, verbose=False)
    names = {path.stem for path in Path(logger.log_dir, "pictures").iterdir()}
    assert names == {"val_confusion", "val_soft_confusion", "val_scan_0"}


class Silent(Segmentation):
    def validation_step(self, batch, batch_idx):
        super().validation_step(batch, batch_idx)


def test_a_step_that_returns_nothing_is_told_and_another_task_is_not(tmp_path, recwarn):
    data = scans(tmp_path / "tiles")
    trainer(callbacks=[Confusion(), ScanViews()]).validate(Regression(small_network(1)), blobs())
    assert not [warning for warning in recwarn if "nothing to show" in str(warning.message)]
    ours = [Confusion(), ScanViews(), ValuePlots()]
    trainer(callbacks=ours).validate(Silent(small_unet(data)), data)
    told = [str(w.message).split()[0] for w in recwarn if "nothing to show" in str(w.message)]
    assert sorted(told) == ["Confusion", "ScanViews", "ValuePlots"]


def test_a_run_owns_its_pictures_and_replaces_none_of_the_users(train, tiny, fails):
    words = ["logger=csv", "callbacks=[checkpoints,samples]", "test=false"]
    run, _ = train(*words)
    assert (
        "pictures/train_samples.png"
        in json.loads((run / ".sparselight/run.json").read_text())["files"]
    )
    (run / "pictures/train_samples.png").write_text("mine")
    assert "train_samples.png" in fails("train", *tiny, *words, f"hydra.run.dir={run}")
    assert (run / "pictures/train_samples.png").read_text() == "mine"
