"""One scene, saved in many coordinate reference systems, is one input and gets one set of labels."""

import json
import sys
from pathlib import Path

import laspy
import numpy as np
import pye57
import pyproj
import pytest

from las_files import geo_keys, record
from sparselight import Predictor
from sparselight.cli import main
from sparselight.datamodules import DataError, Scans, Shapes
from sparselight.datamodules.formats.point_files import read_cloud

FOOT = 1200 / 3937
NEW_YORK = (-73.8, 40.7)
STORED = Path(__file__).parents[1] / "formats" / "scans-v1"
MODEL = STORED / "run" / "model.safetensors"
SCENE = np.random.default_rng(0).uniform(0, (60, 40, 15), (200, 3))  # east, north and up
WHOLE = {"crop_size": None, "val_fraction": 0, "test_fraction": 0}


def placed(crs, place=NEW_YORK, scene=SCENE):
    """The scene's coordinates in a CRS, by geodesics from `place`, with the easting as x."""
    east, north, up = scene.T
    start = [np.full(len(scene), degrees) for degrees in place]
    bearings = np.degrees(np.arctan2(east, north))
    longitudes, latitudes, _ = pyproj.Geod(ellps="WGS84").fwd(
        *start, bearings, np.hypot(east, north)
    )
    crs = pyproj.CRS(crs)
    if crs.is_geocentric:
        convert = pyproj.Transformer.from_crs(4979, crs, always_xy=True)
        return np.column_stack(convert.transform(longitudes, latitudes, up))
    convert = pyproj.Transformer.from_crs(4326, crs.to_2d(), always_xy=True)
    return np.column_stack([*convert.transform(longitudes, latitudes), up])


def wkt_of(crs, version="WKT1_GDAL"):
    return pyproj.CRS(crs).to_wkt(version)


def save(path, points, crs=None, like=None):
    """Write LAS with a CRS that is WKT, or a dictionary of GeoTIFF keys."""
    header = laspy.LasHeader(point_format=like.point_format.id if like else 1)
    header.offsets, header.scales = points.min(axis=0), np.ptp(points, axis=0) / 1e9
    scan = laspy.LasData(header)
    scan.xyz, scan.classification = points, np.arange(len(points)) % 2 + 2
    for name in list(like.point_format.dimension_names)[3:] if like else ():
        scan[name] = like[name]
    if crs:
        data = record(b"", 0, crs.encode()) if isinstance(crs, str) else geo_keys(crs)
        number = 2112 if isinstance(crs, str) else 34735
        scan.vlrs.append(laspy.VLR("LASF_Projection", number, record_data=data[54:]))
    path.parent.mkdir(exist_ok=True)
    scan.write(path)
    return path


def seen(path, **settings):
    """The points as training gives them to the encoder, in the file's order."""
    return Scans(path, **WHOLE | settings).splits.train[0].points


def assert_is_the_scene(points):
    """Up to a turn about z and a shift. A projection may keep an error of scale of 1%."""
    own, true = points - points.mean(axis=0), SCENE - SCENE.mean(axis=0)
    np.testing.assert_allclose(own[:, 2], true[:, 2], atol=0.001)
    own, true = own[:, 0] + 1j * own[:, 1], true[:, 0] + 1j * true[:, 1]
    turn = np.vdot(true, own)
    assert np.abs(own - true * turn / abs(turn)).max() < 0.05


IN_FEET = (1, 1, 1 / FOOT)
DOWN = (1, 1, -1)
ESRI_HEIGHTS = 'VERTCS["NAVD",VDATUM["NAVD"],PARAMETER["Direction",{}],UNIT["Foot_US",{}]]'
ESRI_UTM = wkt_of(26918, "WKT1_ESRI")
BOUND = wkt_of(pyproj.CRS("+proj=merc +ellps=WGS84 +towgs84=0,0,0 +type=crs"), "WKT2_2019")
LONG_ISLAND = wkt_of("EPSG:2263+6360").replace(",VERT_CS", "],VERT_CS")
MIRRORED = 'LOCAL_CS["mine",LOCAL_DATUM["mine",0],UNIT["metre",1],AXIS["X",WEST],AXIS["Y",NORTH]]'
CASES = {
    "degrees": (placed(4269), wkt_of(4269)),
    "degrees in keys": (placed(4326), {1024: 2, 2048: 4326}),
    "degrees and feet": (placed(4269) * IN_FEET, {1024: 2, 2048: 4269, 4099: 9003}),
    "degrees in 3-D": (placed(4326), wkt_of(4979, "WKT2_2019")),
    "degrees to 360": (placed(4326) + np.array([360, 0, 0]), wkt_of(4326)),
    "latitude first": (placed(4326, (139.7, 35.7))[:, [1, 0, 2]], wkt_of(4326)),
    "grads": (placed(4807, (3, 47)), wkt_of(4807)),
    "grads in keys": (placed(4326) / (0.9, 0.9, 1), {1024: 2, 2048: 4326, 2054: 9105}),
    "antimeridian": (placed(4326, (179.9997, -17)), wkt_of(4326)),
    "pole": (placed(4326, (0, -89.9999)), wkt_of(4326)),
    "geocentric": (placed(4978), wkt_of(4978)),
    "geocentric in keys": (placed(4978, (151, -34)), {1024: 3, 2048: 4326}),
    "depth": (placed(32618) * DOWN, wkt_of("EPSG:32618+5715")),
    "depth in keys": (placed(32618) * DOWN, {1024: 1, 3072: 32618, 4096: 5715}),
    "depth in degrees": (placed(4326) * DOWN, wkt_of("EPSG:4326+5715", "WKT2_2019")),
    "web mercator": (placed(3857, (11, 60)), wkt_of(3857)),
    "web mercator in keys": (placed(3857), {1024: 1, 3072: 3857}),
    "web mercator by ESRI": (placed(3857), wkt_of(3857, "WKT1_ESRI")),
    "mercator at the antimeridian": (placed(3857, (179.9997, -17)), wkt_of(3857)),
    "bound": (placed(BOUND), BOUND),
    "polar": (placed(3031, (40, -88)), wkt_of(3031)),
    "equal area": (placed(6933, (11, 60)), wkt_of(6933)),
    "southing and westing": (placed(5513, (15, 50)), wkt_of(5513, "WKT2_2019")),
    "northing first": (placed(31467, (9, 50))[:, [1, 0, 2]], wkt_of(31467)),
    "mirrored": (SCENE * (-1, 1, 1), MIRRORED),
    "feet": (placed(2263) * IN_FEET, wkt_of(2263)),
    "feet in keys": (placed(26918) / FOOT, {1024: 1, 3072: 26918, 3076: 9003}),
    "heights inside": (placed(26918) * IN_FEET, f"{ESRI_UTM[:-1]},{ESRI_HEIGHTS.format(1, FOOT)}]"),
    "depths inside": (
        placed(26918) * IN_FEET * DOWN,
        f"{ESRI_UTM[:-1]},{ESRI_HEIGHTS.format(-1, FOOT)}]",
    ),
    "a foot of length 1": (placed(26918) * IN_FEET, f"{ESRI_UTM},{ESRI_HEIGHTS.format(1, 1)}"),
    "extra bracket": (placed(2263) * IN_FEET, LONG_ISLAND),
}


@pytest.mark.parametrize("case", CASES)
def test_training_sees_upright_metres(tmp_path, case):
    assert_is_the_scene(seen(save(tmp_path / "a.las", *CASES[case])))


@pytest.mark.parametrize(
    ("points", "code"),
    [(placed(32618), 32618), (placed(2053, (29, -26)), 2053), (SCENE, 2154)],
    ids=["utm", "westing and southing", "shifted to a local origin"],
)
def test_an_ordinary_projection_is_taken_as_written(tmp_path, points, code):
    path = save(tmp_path / "a.las", points, wkt_of(code))
    assert np.array_equal(seen(path), laspy.read(path).xyz)


@pytest.mark.parametrize("case", ["feet", "heights inside", "depths inside", "geocentric"])
@pytest.mark.parametrize("any_sensor", [False, True])
def test_the_feature_z_is_converted_with_the_points(tmp_path, case, any_sensor):
    path = save(tmp_path / "a.las", *CASES[case])
    settings = {"features": ["z"], "feature_mean": 0, "feature_std": 1, "any_sensor": any_sensor}
    sample = Scans(path, units="metre", **WHOLE | settings).splits.train[0]
    np.testing.assert_allclose(sample.features[:, 0], SCENE[:, 2], atol=0.001)


@pytest.mark.parametrize(
    "crs",
    [
        "PROJCS[nonsense",
        wkt_of(2263).replace(',UNIT["US', '],UNIT["US'),
        {1024: 1, 3072: 1},
        {1024: 1, 3072: 32767, 3075: 7, 3076: 9001},
        wkt_of(4326),
        wkt_of(4978),
    ],
    ids=["nonsense", "no unit", "no such code", "own mercator", "not degrees", "not geocentric"],
)
def test_a_crs_that_cannot_be_used_is_refused_until_the_unit_is_given(tmp_path, crs):
    path = save(tmp_path / "a.las", placed(2263) * IN_FEET, crs)
    with pytest.raises(DataError, match="a.las: .*data.file_units=foot"):
        seen(path)
    assert_is_the_scene(seen(path, file_units="us_survey_foot"))


def test_coordinates_that_belie_their_crs_are_refused(tmp_path):
    metres = save(tmp_path / "a.las", SCENE, wkt_of(4326))
    with pytest.raises(DataError, match="hundreds of kilometres.*data.crs=false"):
        seen(metres)
    assert_is_the_scene(seen(metres, crs=False))
    points = np.vstack([np.zeros((3000, 3)), np.tile(placed(3857), (40, 1))])
    with pytest.raises(DataError, match="first points lie far"):
        seen(save(tmp_path / "b.las", points, wkt_of(3857)))


@pytest.mark.parametrize("case", ["degrees", "depth", "feet", "heights inside"])
def test_a_shape_is_upright_and_in_metres(tmp_path, case):
    path = save(tmp_path / "a.las", *CASES[case])
    (sample,) = Shapes(units="metre").input_from_file(path).samples
    assert_is_the_scene(sample.points)


def test_e57_has_a_crs_too(tmp_path, monkeypatch):
    text_node = pye57.libe57.StringNode
    with monkeypatch.context() as patch:  # pye57 writes an empty text for the CRS
        patch.setattr(
            pye57.libe57, "StringNode", lambda file, text: text_node(file, text or wkt_of(4978))
        )
        file = pye57.E57(str(tmp_path / "a.e57"), mode="w")
    with file:
        origin = placed(4978)[0]
        axes = zip(
            ("cartesianX", "cartesianY", "cartesianZ"), (placed(4978) - origin).T, strict=True
        )
        file.write_scan_raw({name: axis.copy() for name, axis in axes}, translation=origin)
    (sample,) = Scans().input_from_file(tmp_path / "a.e57").samples
    assert_is_the_scene(sample.points)


def test_without_pyproj_a_crs_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyproj", None)
    for name, crs in {
        "a": LONG_ISLAND.replace("NAD83", "unseen"),
        "b": {1024: 1, 3072: 2264},
    }.items():
        with pytest.raises(DataError, match="needs pyproj.*data.file_units"):
            seen(save(tmp_path / f"{name}.las", SCENE, crs))


def test_settings_say_what_a_file_does_not(tmp_path):
    degrees = save(tmp_path / "a.las", placed(4326))
    with pytest.raises(DataError, match="look like degrees.*data.crs=EPSG:4326"):
        seen(degrees)
    assert_is_the_scene(seen(degrees, crs="EPSG:4326"))
    heights = save(tmp_path / "b.las", placed(26918) * IN_FEET, wkt_of(26918))
    assert_is_the_scene(seen(heights, file_units=["metre", FOOT]))
    wrong = save(tmp_path / "c.las", placed(2263) * IN_FEET, wkt_of(26918))
    assert_is_the_scene(seen(wrong, file_units=FOOT, crs=False))
    right = save(tmp_path / "d.las", placed(26918), wkt_of(26918))
    assert_is_the_scene(seen(right, file_units="foot", crs="EPSG:4326"))


@pytest.mark.parametrize(
    "setting",
    [{"file_units": "cubit"}, {"file_units": [1, 2, 3]}, {"crs": "EPSG:1"}, {"crs": True}],
)
def test_a_wrong_setting_is_named(setting):
    with pytest.raises(DataError, match=f"data.{next(iter(setting))}"):
        Scans(**setting)


def test_files_without_a_unit_among_files_in_feet_are_refused(tmp_path):
    save(tmp_path / "data" / "a.las", *CASES["feet"])
    save(tmp_path / "data" / "b.las", CASES["feet"][0] + 500)
    with pytest.raises(DataError, match="data.file_units=us_survey_foot"):
        seen(tmp_path / "data")
    data = Scans(tmp_path / "data", file_units="us_survey_foot", **WHOLE)
    for sample in data.splits.train:
        assert_is_the_scene(sample.points)
    saved = json.loads(json.dumps(data.encoding()["settings"]))
    assert (saved["units"], saved["file_units"]) == ("metre", "us_survey_foot")


# Prediction.


@pytest.fixture(scope="module")
def tile(tmp_path_factory):
    """One of the stored model's own tiles, as a scene, with its fields and its probabilities."""
    scan = laspy.read(STORED / "tiles" / "t00.laz")
    scene = scan.xyz - (*scan.header.mins[:2], 0)
    scene += np.random.default_rng(0).uniform(0, 0.01, scene.shape)  # off the voxels' faces
    path = save(tmp_path_factory.mktemp("scene") / "a.laz", scene, None, scan)
    return scene, scan, np.asarray(Predictor(MODEL, "cpu")(path).probabilities)


def predict(source, output, *words):
    return main(["predict", f"model={MODEL}", f"input={source}", f"output={output}", *words])


@pytest.mark.parametrize(
    ("code", "factors", "crs"),
    [
        (4269, 1, wkt_of(4269)),
        (4978, 1, wkt_of(4978)),
        (32618, DOWN, wkt_of("EPSG:32618+5715")),
        (3857, 1, wkt_of(3857)),
        (26918, IN_FEET, CASES["heights inside"][1]),
        (2263, IN_FEET, LONG_ISLAND),
    ],
    ids=["degrees", "geocentric", "depth", "web mercator", "heights inside", "extra bracket"],
)
def test_a_delivery_has_the_same_labels_and_its_own_coordinates(tmp_path, tile, code, factors, crs):
    scene, scan, probabilities = tile
    place = {3857: (-75, 70), 2263: (-74, 41)}.get(code, (-75, 41))
    source = save(tmp_path / "a.laz", placed(code, place, scene) * factors, crs, scan)
    assert predict(source, tmp_path / "out.laz") == 0
    output = laspy.read(tmp_path / "out.laz")
    assert np.array_equal(output.xyz, laspy.read(source).xyz)
    assert (output.prediction == probabilities.argmax(axis=1)).mean() > 0.99
    assert np.isclose(output.confidence, probabilities.max(axis=1), atol=0.01).mean() > 0.95
    whole = Predictor(MODEL, "cpu")(source).probabilities.argmax(axis=1)
    assert np.array_equal(whole, output.prediction)


@pytest.mark.parametrize("code", [4326, 4978, 3857])
def test_neighbours_share_a_frame(tmp_path, tile, code):
    """By itself, each half would have the frame of another whole degree."""
    scene, scan, _ = tile
    points = placed(code, (10.49989, 60), scene)
    order = np.argsort(scene[:, 0])
    for name, rows in {"a": order[:260], "b": order[260:], "../merged": order}.items():
        part = laspy.LasData(scan.header, scan.points[rows])
        save(
            tmp_path / "tiles" / f"{name}.laz" if len(name) == 1 else tmp_path / "merged.laz",
            points[rows],
            wkt_of(code),
            part,
        )
    assert predict(tmp_path / "tiles", tmp_path / "out") == 0
    assert predict(tmp_path / "merged.laz", tmp_path / "whole.laz") == 0
    parts = [laspy.read(tmp_path / "out" / f"{name}.laz").confidence for name in "ab"]
    whole = laspy.read(tmp_path / "whole.laz").confidence
    assert np.isclose(np.concatenate(parts), whole, atol=0.005).mean() > 0.95


@pytest.mark.parametrize("name", ["out.ply", "out.csv"])
@pytest.mark.parametrize(
    ("code", "factors", "crs"),
    [(2263, IN_FEET, wkt_of("EPSG:2263+6360")), (4326, IN_FEET, {1024: 2, 2048: 4326, 4096: 6360})],
    ids=["feet", "degrees"],
)
def test_other_formats_keep_the_crs(tmp_path, tile, name, code, factors, crs):
    scene, scan, _ = tile
    source = save(tmp_path / "a.laz", placed(code, scene=scene) * factors, crs, scan)
    assert predict(source, tmp_path / name) == 0
    assert np.array_equal(read_cloud(tmp_path / name).points, laspy.read(source).xyz)
    assert predict(tmp_path / name, tmp_path / "back.las") == 0
    back = laspy.read(tmp_path / "back.las")
    assert [part.to_epsg() for part in back.header.parse_crs().sub_crs_list] == [code, 6360]
    assert np.array_equal(back.prediction, back.source_prediction)


def test_a_replaced_table_loses_the_crs_of_the_old_one(tmp_path, tile):
    scene, scan, _ = tile
    feet = save(tmp_path / "a.laz", placed(2263, scene=scene) * IN_FEET, wkt_of(2263), scan)
    assert predict(feet, tmp_path / "out.csv") == 0
    assert pyproj.CRS((tmp_path / "out.csv.prj").read_text()).to_epsg() == 2263
    plain = save(tmp_path / "b.laz", scene, None, scan)
    assert predict(plain, tmp_path / "out.csv", "overwrite=true") == 0
    assert read_cloud(tmp_path / "out.csv").metres is None


@pytest.mark.parametrize(("northing", "is_told"), [(0, False), (9e6, True)])
def test_32_bit_coordinates_that_are_coarser_than_the_voxel_are_told(
    tmp_path, caplog, northing, is_told
):
    path = tmp_path / "a.npz"
    points = (SCENE + np.array([0, northing, 0])).astype(np.float32)
    np.savez(path, points=points, label=np.arange(len(points)) % 2)
    data = Scans(path, **WHOLE)
    for use in (data.load, lambda: data.input_from_file(path)):
        caplog.clear()
        use()
        assert ("rounded to steps of 1 along y" in caplog.text) == is_told
