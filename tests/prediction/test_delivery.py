"""Which codes a delivery changes, what it says of them, and which scans it refuses."""

import os
import re
from pathlib import Path

import laspy
import numpy as np
import pyproj
import pytest
from deliveries import MODEL, as_table, predict, tile

from las_files import saved
from sparselight.cli import main
from sparselight.datamodules import read_cloud
from sparselight.models.storage import read_model, write_model

DELIVER = ("input=in", "output=out", "field=classification")
UNLEARNED = [7, 9, 17, 18, 64, 65, 66]
CLASS_OF = {2: 0, 3: 1, 4: 1, 5: 1, 6: 2}


def with_codes(codes, name="a.las", field="classification", seed=0):
    scan = tile(seed=seed)
    scan[field] = np.resize(codes, len(scan.points))
    saved(scan, Path("in", name))
    return np.array(scan[field])


def changed_model(change):
    weights, description = read_model(Path(MODEL.removeprefix("model=")))
    change(description, description["encoding"]["settings"])
    write_model(Path("changed.safetensors"), weights, description)
    return "model=changed.safetensors"


@pytest.mark.parametrize("field", ["classification", "user_data", "point_source_id"])
def test_codes_that_the_model_never_learned_stay(field):
    old = with_codes([0, 1, 2, *UNLEARNED], field=field)
    predict("input=in", "output=out", f"field={field}")
    result = laspy.read("out/a.las")
    given = np.array([2, 3, 6])[result.prediction]
    assert np.array_equal(result[field], np.where(old > 2, old, given))


def test_a_model_without_a_label_map_has_learned_its_classes():
    def by_codes(description, settings):
        settings["label_map"] = None
        description["classes"] = description["decoder"]["names"] = ["2", "5", "9"]

    old = with_codes([1, 3, 6, 7, 9])
    predict(*DELIVER, model=changed_model(by_codes))
    result = laspy.read("out/a.las")
    given = np.array([2, 5, 9])[result.prediction]
    assert np.array_equal(result.classification, np.where(np.isin(old, [1, 9]), given, old))


@pytest.mark.parametrize(("words", "stay"), [("replace=7,64", [9]), ("replace=all keep=7", [7])])
def test_other_codes_are_replaced_on_request(words, stay):
    old = with_codes([7, 9, 64])
    predict(*DELIVER, *words.split())
    assert np.array_equal(laspy.read("out/a.las").classification == old, np.isin(old, stay))


@pytest.mark.parametrize("vegetation", [3, 5])
def test_a_code_of_the_predicted_class_stays(vegetation):
    old = with_codes(list(CLASS_OF))
    predict(*DELIVER, f"codes=vegetation:{vegetation}")
    result = laspy.read("out/a.las")
    agrees = result.prediction == [CLASS_OF[code] for code in old]
    assert {3, 4, 5} <= set(old[agrees])
    given = np.array([2, vegetation, 6])[result.prediction]
    assert np.array_equal(result.classification, np.where(agrees, old, given))


def test_a_class_moves_whole_to_a_code_from_outside_its_own():
    with_codes(list(CLASS_OF))
    predict(*DELIVER, "codes=vegetation:40")
    result = laspy.read("out/a.las")
    assert np.array_equal(result.classification, np.array([2, 40, 6])[result.prediction])


def test_a_new_field_gives_no_class_to_a_point_without_one():
    scan = tile()
    scan.withheld[::10] = 1
    saved(scan, Path("in/a.las"))
    predict("input=in", "output=out", "field=kind", "codes=ground:0,vegetation:1,building:2")
    result = laspy.read("out/a.las")
    assert np.array_equal(result.kind, result.prediction)


def test_a_delivery_prints_what_each_code_got_and_kept(capsys):
    old = np.append(with_codes([1, 2, 5, 7]), with_codes([1, 6, 9], "b.las", seed=1))
    predict(*DELIVER)
    new = np.concatenate([laspy.read(f"out/{n}.las").classification for n in "ab"])
    printed = capsys.readouterr().out.replace(",", "")
    for code in {*old, *new}:
        counts = [old == code, (new == code) & (old != code), (new == code) & (old == code)]
        assert re.search(
            rf"(?m)^{code} +[a-z]* +" + " +".join(str(n.sum()) for n in counts), printed
        )
    assert f"Changed {(old != new).sum()} of 3200 points" in printed
    assert f"{(old > 6).sum()} have a code that the model never learned" in printed


@pytest.mark.parametrize(
    ("code", "option", "remedy"),
    [(1, "keep=1", "out of keep="), (0, "keep=0,1", "out of keep="), (9, "keep=", "replace=")],
)
def test_a_delivery_that_changes_nothing_fails_and_leaves_no_file(fails, code, option, remedy):
    with_codes([code]), with_codes([code], "b.las", seed=1)
    line = fails("predict", MODEL, *DELIVER, option, "picture=all.png")
    assert all(words in line for words in ("2 of 2", "no classification would change", remedy))
    assert [path for path in Path().rglob("*") if path.is_file() and path.parts[0] != "in"] == []


def test_an_unchanged_tile_is_delivered_with_the_others_unless_it_stays_unclassified(fails):
    (
        with_codes([9], "a_lake.las"),
        with_codes([6], "b.las", seed=1),
        with_codes([1], "c.las", seed=2),
    )
    assert "1 of 3 files failed" in fails("predict", MODEL, *DELIVER, "keep=1")
    assert sorted(os.listdir("out")) == ["a_lake.las", "b.las"]
    os.remove("out/a_lake.las"), os.remove("in/c.las")
    predict(*DELIVER, "skip_existing=true")
    assert set(laspy.read("out/a_lake.las").classification) == {9}


def test_codes_that_are_all_right_already_are_written_on_request(fails):
    with_codes([1])
    predict(*DELIVER)
    again = ("input=out/a.las", "output=again.ply", "field=classification")
    assert "1,600 have a code of their predicted class" in fails("predict", MODEL, *again)
    assert not Path("again.ply").exists()
    predict(*again, "allow_unchanged=true")
    assert np.array_equal(
        *(read_cloud(n).fields["classification"] for n in ("out/a.las", "again.ply"))
    )


@pytest.mark.parametrize("words", [(), ("field=classification",)])
def test_points_without_a_prediction_are_counted_by_cause(words, caplog, capsys):
    scan = tile()
    scan.withheld[:11] = 1
    saved(scan, Path("in/a.las"))
    x, intensity = np.array(scan.x), np.array(scan.intensity, float)
    x[:5], intensity[3:12] = np.inf, np.nan
    as_table(scan, "in/b.csv", x=x, intensity=intensity)
    predict("input=in", "output=out", "data.any_sensor=false", *words)
    assert "a.las: 11 of 1,600 points got no prediction: 11 are withheld" in caplog.text
    causes = "7 have no intensity, 5 have coordinates that are not finite"
    assert f"b.csv: 12 of 1,600 points got no prediction: {causes}" in caplog.text
    assert f"11 are withheld, {causes}" in capsys.readouterr().out


def test_a_scan_of_which_no_point_gets_a_prediction_fails(fails):
    as_table(tile(), "in/a.csv", z=np.full(1600, np.nan))
    assert "1,600 of 1,600 points got no prediction" in fails("predict", MODEL, *DELIVER[:2])
    assert not Path("out/a.csv").exists()


# Scans that are unlike the training scans.


def in_feet(scan):
    feet = laspy.LasData(scan.header.copy(), scan.points.copy())
    feet.header.scales = feet.points.scales = np.array(scan.header.scales) / 0.3048
    return feet


def in_metres(scan):
    scan.header.add_crs(pyproj.CRS("EPSG:2154"))
    return scan


@pytest.fixture(scope="module")
def new_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profile")
    saved(in_metres(tile(width=60, depth=40)), folder / "a.las")
    words = [
        f"model={MODEL.removeprefix('model=')}",
        "experiment=scans",
        f"data.path={folder}/a.las",
    ]
    words += ["trainer.max_epochs=1", "trainer.limit_train_batches=1", "trainer.accelerator=cpu"]
    words += ["~callbacks.scan_views", "~callbacks.samples", "~callbacks.confusion"]
    assert (
        main(["train", *words, f"data.cache_dir={folder}/cache", f"hydra.run.dir={folder}/run"])
        == 0
    )
    return f"model={folder}/run/model.safetensors"


@pytest.fixture(params=["stored", "new"])
def model(request):
    return MODEL if request.param == "stored" else request.getfixturevalue("new_model")


def test_feet_without_a_crs_are_delivered_once_their_unit_is_given(model, fails):
    saved(in_feet(tile()), Path("in/a.las")), saved(tile(), Path("metres.las"))
    line = fails("predict", model, *DELIVER)
    assert all(words in line for words in ("a.las", "data.file_units=foot", "allow_unlike=true"))
    assert not Path("out/a.las").exists()
    predict(*DELIVER, "data.file_units=foot", model=model)
    predict("input=metres.las", "output=out", model=model)
    feet, metres = (laspy.read(f"out/{name}.las").prediction for name in ("a", "metres"))
    assert (feet == metres).mean() > 0.98


def test_each_far_sparser_file_fails_and_is_named(model, fails, caplog):
    for seed, (name, density) in enumerate({"a": 0.04, "b": 4, "c": 0.04}.items()):
        side = 20 if density == 4 else 40 + 20 * seed
        saved(in_metres(tile(density, side, side, seed)), Path(f"in/{name}.las"))
    line = fails("predict", model, *DELIVER, "neighbours=false")
    assert all(words in line for words in ("a.las: the density", "c.las: the density", "Fine-tune"))
    assert os.listdir("out") == ["b.las"]
    caplog.clear()
    predict(*DELIVER, "allow_unlike=true", "skip_existing=true", model=model)
    assert all(f"Warning: in in/{name}.las, the density" in caplog.text for name in "ac")
    assert main(["evaluate", model, "data.path=in/c.las", "data.cache_dir=cache", "output=s"]) == 0


def test_ordinary_differences_in_density_are_delivered(model):
    saved(tile(1, 40, 40), Path("in/sparser.las")), saved(tile(20, 20, 10), Path("in/denser.las"))
    saved(in_metres(tile(0.4, 60, 40)), Path("in/as_thinned.las"))
    predict(*DELIVER, "neighbours=false", model=model)
    assert len(os.listdir("out")) == 3


def test_the_height_of_things_tells_feet_from_metres(new_model, fails):
    saved(tile(0.4, 60, 40), Path("in/sparse.las"))
    saved(in_feet(tile(30, 20, 10)), Path("in/dense_feet.las"))
    assert "things are up to" in fails("predict", new_model, *DELIVER)
    assert os.listdir("out") == ["sparse.las"]


def test_a_feature_on_another_scale_fails_unless_the_model_allows_for_it(fails):
    scan = tile()
    scan.intensity = scan.intensity * 50
    saved(scan, Path("in/a.las"))
    model = changed_model(lambda _, settings: settings.update(any_sensor=None))
    assert "any_sensor=true" in fails("predict", model, *DELIVER)
    predict(*DELIVER)


def test_metres_are_not_taken_for_the_feet_that_the_model_was_told_of(fails):
    def in_training(description, settings):
        settings["file_units"] = "foot"
        description["encoding"]["profile"]["relief"] = [4, 5]

    saved(tile(), Path("in/a.las"))
    model = changed_model(in_training)
    assert "data.file_units=metre" in fails("predict", model, *DELIVER)
    predict(*DELIVER, "data.file_units=metre", model=model)
