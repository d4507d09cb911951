"""From a folder of LAS files to a delivered one. laspy and LASzip read what is written."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import laspy
import numpy as np
import pyproj
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from las_files import las, record, rows_of, saved, terrain, unzipped
from sparselight import Predictor
from sparselight.cli import main
from sparselight.datamodules import read_cloud
from sparselight.models.storage import read_model
from sparselight.prediction.scans import writer
from sparselight.runs.hydra_adapter import Command, Composed
from sparselight.runs.job_config import config_of
from sparselight.utils.figures import class_colours

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("small_pieces")]

LABEL_MAP = "data.label_map={ground:2,vegetation:[5,3,4],building:6}"
BRIEF = ["trainer.accelerator=cpu", "trainer.enable_progress_bar=false"]
CODES = np.array([2, 5, 6])
REACH = "data.tile_margin=16"  # of the model's two levels and its heights, in voxels


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("survey")
    saved(terrain(), folder / "tiles" / "a.laz")
    words = ["experiment=scans", f"data.path={folder}/tiles", LABEL_MAP, "network.widths=[8,8]"]
    words += ["data.encoder.voxel_size=0.5", "data.encoder.heights=[2]", "data.crops_per_scan=12"]
    words += [f"data.cache_dir={folder}/cache", "trainer.max_epochs=6", *BRIEF]
    words += ["data.any_sensor=false"]  # a single file takes its ranks from a sample of its points
    assert main(["train", *words, f"hydra.run.dir={folder}/run"]) == 0
    return folder / "run"


@pytest.fixture
def model(run):
    return f"model={run}/model.safetensors"


@pytest.fixture
def predict(model):
    def call(source, output, *words):
        assert main(["predict", model, f"input={source}", f"output={output}", *words]) == 0

    return call


def quarters(scan, folder):
    """Four files, and the rows of the scan that each has."""
    part = (scan.x > 770_031) + 2 * (scan.y > 6_277_018)
    rows = [np.flatnonzero(part == number) for number in range(4)]
    return {saved(scan, folder / f"{n}.laz", own).name: own for n, own in enumerate(rows)}


def test_tiles_give_what_the_whole_scan_gives(run, predict, tmp_path):
    scan = terrain(seed=1)
    scan.withheld[::97] = 1
    source = saved(scan, tmp_path / "a.laz")
    whole = Predictor(run / "model.safetensors")(source)
    assert len(set(whole.labels)) == 4
    confidence = np.nan_to_num(whole.probabilities.max(axis=1))

    predict(source, "tiled.laz", "data.tile_points=2500", REACH)
    tiled = laspy.read("tiled.laz")
    assert np.array_equal(tiled.prediction, whole.labels)
    assert np.allclose(tiled.confidence, confidence, atol=1e-5)
    assert np.array_equal(unzipped(tmp_path / "tiled.laz")[:, :30], unzipped(source))
    settings = {"tile_points": 2500, "tile_margin": 16}
    in_memory = Predictor(run / "model.safetensors", settings=settings)
    assert len(in_memory.data.input_from_file(source).samples) > 3
    assert np.array_equal(in_memory(source).labels, whole.labels)
    predict(source, "seams.laz", "data.tile_points=2500", "data.tile_margin=1")
    assert not np.allclose(laspy.read("seams.laz").confidence, confidence, atol=1e-3)


def test_scores_do_not_depend_on_the_tiles(model, tmp_path):
    data = [f"data.path={saved(terrain(seed=1), tmp_path / 'a.laz')}", "data.cache_dir=cache"]
    for name, size in [("whole", 10_000), ("tiled", 2500)]:
        words = [f"data.tile_points={size}", REACH, f"output={name}", LABEL_MAP]
        assert main(["evaluate", model, *data, *words]) == 0
    whole, tiled = ((tmp_path / n / "confusion/test.csv").read_text() for n in ("whole", "tiled"))
    assert whole == tiled
    assert whole.splitlines()[0].endswith("ground,vegetation,building")


def test_neighbours_give_what_one_file_gives(predict, tmp_path):
    scan = terrain(seed=1)
    predict(saved(scan, tmp_path / "whole.laz"), "expected.laz")
    expected, parts = laspy.read("expected.laz").confidence, quarters(scan, tmp_path / "parts")
    predict("parts", "joined", REACH)
    predict("parts", "alone", "neighbours=false")
    for name, rows in parts.items():
        assert np.allclose(laspy.read(f"joined/{name}").confidence, expected[rows], atol=1e-5)
        assert not np.allclose(laspy.read(f"alone/{name}").confidence, expected[rows], atol=1e-3)


def test_nothing_is_lent_by_another_crs_or_another_scan_of_the_place(predict, tmp_path):
    saved(terrain(seed=1), tmp_path / "in/a.las")
    saved(terrain(seed=2), tmp_path / "in/again.las")
    abroad = terrain(seed=3)
    abroad.x = abroad.x + 60
    abroad.header.add_crs(pyproj.CRS("EPSG:25832"))
    saved(abroad, tmp_path / "in/abroad.las")
    predict("in", "together")
    predict("in/a.las", "alone.las")
    assert (tmp_path / "together/a.las").read_bytes() == (tmp_path / "alone.las").read_bytes()


def test_a_bad_file_costs_only_itself_and_finished_ones_are_skipped(model, fails, tmp_path, capsys):
    names = list(quarters(terrain(), tmp_path / "in"))
    good = (tmp_path / "in/1.laz").read_bytes()
    (tmp_path / "in/1.laz").write_bytes(good[:-3000])
    (tmp_path / "in/empty.las").write_bytes(b"")
    line = fails("predict", model, "input=in", "output=out")
    assert all(words in line for words in ("2 of 5 files failed", "1.laz", "empty.las"))
    assert sorted(os.listdir("out")) == ["0.laz", "2.laz", "3.laz"]

    (tmp_path / "in/1.laz").write_bytes(good)
    (tmp_path / "in/empty.las").unlink()
    assert main(["predict", model, "input=in", "output=out", "skip_existing=true"]) == 0
    assert [line for line in capsys.readouterr().out.splitlines() if "Wrote" in line] == [
        "Wrote out/1.laz"
    ]
    assert sorted(os.listdir("out")) == names


def test_a_job_that_is_ended_leaves_no_half_file(model, tmp_path, monkeypatch):
    pieces = writer.row_pieces

    def until_ended(*arguments):
        for number, rows in enumerate(pieces(*arguments)):
            if number == 3:
                assert [path.suffix for path in Path("out").iterdir()] == [".partial"]
                os.kill(os.getpid(), signal.SIGTERM)
            yield rows

    monkeypatch.setattr(writer, "row_pieces", until_ended)
    with pytest.raises(SystemExit, match="143"):
        main(["predict", model, f"input={saved(terrain(), tmp_path / 'a.las')}", "output=out"])
    assert os.listdir("out") == []


def test_torchrun_shares_the_files(model, predict, tmp_path):
    names = list(quarters(terrain(), tmp_path / "in"))
    predict("in", "one")
    (tmp_path / "in/00.las").write_bytes(b"LASF")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--tee=1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = ["-m", "sparselight", "predict", model, "input=in", "output=two"]
    done = subprocess.run([*launcher, *command], capture_output=True, text=True, timeout=200)
    assert done.returncode
    assert "1 of 5 files failed" in done.stderr
    writers = [line.partition(":")[0] for line in done.stdout.splitlines() if "Wrote" in line]
    assert (len(writers), len(set(writers))) == (4, 2)
    for name in names:
        assert np.array_equal(*(laspy.read(f"{n}/{name}").prediction for n in ("one", "two")))


@pytest.mark.parametrize("point_format", [1, 6])
def test_a_delivery_has_the_codes_and_keeps_all_else(predict, tmp_path, point_format):
    scan = terrain(point_format=point_format, seed=1)
    scan.classification[3::10] = 1
    scan.synthetic[::3], scan.withheld[1::50] = 1, 1
    scan.header.add_crs(pyproj.CRS("EPSG:2154"))
    source = saved(scan, tmp_path / "a.laz")
    predict(source, "plain.laz")
    least = round(float(np.median(laspy.read("plain.laz").confidence)), 3)
    predict(source, "b.laz", "field=Classification", "keep=7", f"min_confidence={least}")
    result, old = laspy.read("b.laz"), np.array(scan.classification)
    reasons = [old == 7, result.confidence < least, np.array(scan.withheld) == 1]
    stays = np.any(reasons, axis=0)
    assert all(reason.any() for reason in reasons)
    assert np.array_equal(result.classification, np.where(stays, old, CODES[result.prediction]))
    assert not np.array_equal(result.classification, old)
    assert np.array_equal(result.source_classification, old)
    for name in set(scan.point_format.dimension_names) - {"classification"}:
        assert np.array_equal(result[name], scan[name])
    assert result.header.parse_crs() == pyproj.CRS("EPSG:2154")
    (lookup,) = result.vlrs.get("ClassificationLookupVlr")
    named = {code: name for code, name in lookup.lookups.items() if name}
    assert named == {2: "ground", 5: "vegetation", 6: "building"}
    (ours,) = result.vlrs.get_by_id("sparselight")
    assert json.loads(ours.record_data)["prediction"]["1"] == "vegetation"


def test_a_delivery_adds_to_the_files_own_legend_and_can_be_made_again(predict, tmp_path):
    lookup = record(b"LASF_Spec", 0, b"\x09lake".ljust(16, b"\0") + b"\x02soil".ljust(4080, b"\0"))
    (tmp_path / "a.las").write_bytes(las(vlrs=[lookup]))
    predict("a.las", "b.las", "field=classification")
    predict("b.las", "c.las", "field=classification", "codes=ground:40", "codes=building:40")
    result = laspy.read("c.las")
    (lookup,) = result.vlrs.get("ClassificationLookupVlr")
    assert (lookup[9], lookup[2], lookup[5]) == ("lake", "ground", "vegetation")
    assert np.array_equal(result.classification, np.array([40, 5, 40])[result.prediction])
    assert np.array_equal(result.source_classification, laspy.read("b.las").classification)
    assert not result.source_source_classification.any()


def test_las_1_0_has_a_whole_byte_for_a_code(predict, tmp_path):
    rows = rows_of(0)
    rows[:, 15] = 200
    (tmp_path / "a.las").write_bytes(las(rows, 0, minor=0))
    codes = "codes={ground:70, vegetation:70,building:70}"
    predict("a.las", "b.las", "field=classification", codes, "replace=200")
    fields = read_cloud("b.las").fields
    assert (set(fields["classification"]), set(fields["source_classification"])) == ({70}, {200})


@pytest.mark.parametrize(
    ("source", "output"), [("a.las", "b.ply"), ("a.csv", "b.csv"), ("a.csv", "b.las")]
)
def test_other_formats_are_delivered_alike(predict, tmp_path, source, output):
    scan = terrain(500)
    saved(scan, tmp_path / "a.las")
    names = ["Classification", "intensity", "return_number", "number_of_returns"]
    table = np.column_stack([scan.xyz, *(scan[name.lower()] for name in names)])
    np.savetxt("a.csv", table, "%.10g", ",", header=",".join([*"xyz", *names]), comments="")
    predict(source, output, "field=classification", "keep=[7]")
    fields = {name.lower(): values for name, values in read_cloud(output).fields.items()}
    old = np.array(scan.classification)
    assert np.array_equal(fields["source_classification"], old)
    expected = np.where(old == 7, 7, CODES[fields["prediction"].astype(int)])
    assert np.array_equal(fields["classification"], expected)
    assert (b'"5": "vegetation"' in (tmp_path / output).read_bytes()) == (output != "b.csv")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("keep=7", "add field=classification"),
        ("field=classification codes=tree:5", "unknown class 'tree'"),
        ("field=classification codes=5", "as in codes=ground:2"),
        ("field=classification codes=ground:-1", "ground needs a code from 0"),
        ("field=classification codes=building:64", "goes up to 31 in point format 1"),
        ("field=classification min_confidence=70", "from 0 to 1"),
        ("field=classification keep=noise", "keep lists codes"),
        ("field=classification replace=noise", "replace lists codes"),
        ("field=classification replace=7 keep=7", "in both keep= and replace="),
        ("overwrite=true skip_existing=true", "not both"),
        ("field=kind keep=7", "no field 'kind'"),
        ("field=z", "a name such as classification"),
        ("picture=a.jpg", "a .png file or a folder"),
    ],
)
def test_a_wrong_delivery_is_refused(model, fails, tmp_path, words, message):
    saved(terrain(100, 6, 6, point_format=1), tmp_path / "a.las")
    assert message in fails("predict", model, "input=a.las", "output=b.las", *words.split())
    assert os.listdir() == ["a.las"]


def test_a_picture_has_the_classes_colours(predict, tmp_path):
    scan = terrain()
    quarters(scan, tmp_path / "in")
    predict("in", "out", "picture=all.png")
    scan.classification[:] = 1
    predict(saved(scan, tmp_path / "raw.las"), "out", "picture=each")
    with_truth, alone = (Image.open(name) for name in ("all.png", "each/raw.las.png"))
    assert with_truth.width == 1800 > alone.width
    for picture in (with_truth, alone):
        pixels = np.array(picture.convert("RGB")) / 255
        for colour in class_colours(["ground", "vegetation", "building"])[:3]:
            assert (np.abs(pixels - colour).max(axis=2) < 0.01).mean() > 0.005


def test_tensorboard_gets_views_and_meshes(run):
    (folder,) = {path.parent for path in run.rglob("events.out*")}
    events = EventAccumulator(str(folder)).Reload()
    assert events.Images("val/scan_0")[-1].width == 1800
    assert events.Images("val/soft_confusion")[-1].width == events.Images("val/confusion")[-1].width
    meshes = events.PluginTagToContent("mesh").keys()
    assert {f"val/{name}_COLOR" for name in ("truth", "prediction", "errors")} <= meshes


def test_what_the_recipe_chose_is_said_and_then_kept(tmp_path, caplog):
    def train(name, *words):
        caplog.clear()
        brief = ["trainer.limit_train_batches=1", "data.cache_dir=cache", *BRIEF]
        assert main(["train", *words, *brief, f"hydra.run.dir={name}"]) == 0
        return read_model(tmp_path / name / "model.safetensors")[1]["encoding"]

    saved(terrain(), tmp_path / "first/a.las")
    other = terrain(6000, 15, 10)
    other.intensity[:] = 0
    saved(other, tmp_path / "second/a.las")
    recipe = ["experiment=scans", LABEL_MAP, "trainer.max_epochs=1", "~callbacks.scan_views"]
    first = train("one", *recipe, "data.path=first", "network.widths=[4,4]")
    assert "data.features=[several_returns,last_return,intensity] data.encoder.voxel" in caplog.text
    assert "only 1 optimizer step(s)" in caplog.text
    tuned = train("two", *recipe, "data.path=second", "model=one/model.safetensors")
    assert "start afresh" not in caplog.text
    assert tuned["settings"] == first["settings"]
    assert tuned["profile"]["density"][0] > 10 * first["profile"]["density"][1]
    assert train("one", "resume=one", "trainer.max_epochs=2") == first


@pytest.mark.parametrize(
    ("words", "voxel_size"),
    [
        (["experiment=aerial_lidar", "data.test=null"], 0.8),
        (["experiment=scans", "data.encoder.voxel_size=0.6"], 0.6),
    ],
)
def test_a_recipe_fine_tunes_a_model_of_plain_voxels(train, tmp_path, caplog, words, voxel_size):
    saved(terrain(), tmp_path / "tiles/a.las")
    data = ["data.path=tiles", "data.crops_per_scan=4"]
    data += ["data.features=[several_returns,last_return,number_of_returns,intensity]"]
    plain = ["data=scans", "task=segmentation", "network=unet", "network.widths=[4,4]"]
    first, _ = train(*plain, *data, LABEL_MAP, "data.encoder.voxel_size=0.8", tiny=False)
    tuned, _ = train(*words, *data, f"model={first}/model.safetensors", name="tuned", tiny=False)
    encoder = read_model(tuned / "model.safetensors")[1]["encoding"]["settings"]["encoder"]
    assert encoder == {"type": "VoxelEncoder", "voxel_size": voxel_size}
    assert "start afresh" not in caplog.text


@pytest.mark.parametrize("has_plain_voxels", [False, True])
def test_encoder_keys_on_the_command_line_win_over_the_models(run, has_plain_voxels):
    folder = Path(__file__).parents[1] / "formats/folders-v1/run" if has_plain_voxels else run
    words = ["experiment=scans", f"model={folder}/model.safetensors", "data.encoder.heights=[4]"]
    command = Command.parse([*words, "data.path=tiles"])
    with Composed(command, command.overrides).job() as job:
        encoder = config_of(command, job).data["encoder"]
    assert encoder["_target_"] == "sparselight.datamodules.ScanEncoder"
    assert (encoder["heights"], encoder["voxel_size"]) == ([4], 0.5)
