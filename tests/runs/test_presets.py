"""Each preset trains on a miniature of its data set, in the layout in which that is published."""

import json
import zlib
from pathlib import Path

import h5py
import laspy
import numpy as np
import pytest

from sparselight.cli import main
from sparselight.datamodules import read_cloud
from sparselight.runs.hydra_adapter import Command, prepare

pytestmark = pytest.mark.slow

POINTS = np.random.default_rng(0).uniform(0, 2, (40, 3)).round(3)
COLOURS = np.random.default_rng(1).integers(0, 256, (40, 3))


def place(name):
    path = Path("data", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def lifted(name):
    """The points at a height of this name's own, so that no file is a copy of another."""
    return POINTS + np.array([0, 0, zlib.crc32(name.encode()) % 400 / 8])


def table(name, *columns, delimiter=" "):
    np.savetxt(place(name), np.column_stack(columns), "%g", delimiter)


def ply(name, element="vertex", **fields):
    names = "".join(f"property float {field}\n" for field in ["x", "y", "z", *fields])
    header = f"ply\nformat binary_little_endian 1.0\nelement {element} 40\n{names}end_header\n"
    body = np.column_stack([lifted(name), *fields.values()]).astype("<f4").tobytes()
    place(name).write_bytes(header.encode() + body)


def las(name, classes):
    tile = laspy.create(point_format=6)
    tile.xyz, tile.classification = lifted(name), np.resize(classes, 40)
    tile.write(place(name))


def semantic_kitti():
    for sequence in ("00", "08", "10", "11"):
        folder = f"dataset/sequences/{sequence}"
        np.c_[lifted(folder), POINTS[:, 0]].astype("<f4").tofile(
            place(f"{folder}/velodyne/000000.bin")
        )
        table(f"{folder}/poses.txt", np.ones((2, 12)))
        place(f"{folder}/calib.txt").write_text("P0: " + "1 " * 12)
        place(f"{folder}/voxels/000000.bin").write_bytes(bytes(7))
        if sequence != "11":
            labels = np.resize([0, 252, 60, 81], 40) + (3 << 16)
            labels.astype("<u4").tofile(place(f"{folder}/labels/000000.label"))


def s3dis():
    for area in (1, 5, 6):
        table(f"Area_{area}/office_1/office_1.txt", POINTS, COLOURS)
        place(f"Area_{area}/Area_{area}_alignmentAngle.txt").write_text("office_1 0\n")
        for name, rows in (("stairs_1", slice(20)), ("wall_1", slice(20, 40))):
            points = lifted(f"Area_{area}")[rows]
            table(f"Area_{area}/office_1/Annotations/{name}.txt", points, COLOURS[rows])


MODELNET = [(name, n) for name in ("chair", "xbox") for n in range(3)]


def modelnet40_meshes():
    for name, n in MODELNET:
        mesh = place(f"{name}/{'train' if n else 'test'}/{name}_{n}.off")
        mesh.write_text("OFF3 1 0\n0 0 0\n1 0 0\n0 1 1\n3 0 1 2\n")


def modelnet40_resampled():
    for name, n in MODELNET:
        table(f"{name}/{name}_{n}.txt", POINTS, POINTS, delimiter=",")
    place("filelist.txt").write_text("".join(f"{c}/{c}_{n}.txt\n" for c, n in MODELNET))
    for size, shapes in ((10, MODELNET[:3]), (40, MODELNET)):
        place(f"modelnet{size}_shape_names.txt").write_text("chair\nxbox\n")
        for split, is_training in (("train", True), ("test", False)):
            listed = "".join(f"{c}_{n}\n" for c, n in shapes if bool(n) == is_training)
            place(f"modelnet{size}_{split}.txt").write_text(listed)


def modelnet40_hdf5():
    for part in ("train0", "train1", "test0"):
        with h5py.File(place(f"ply_data_{part}.h5"), "w") as file:
            file["data"] = file["normal"] = np.stack([POINTS, POINTS]).astype(np.float32)
            file["label"], file["faceId"] = np.uint8([[8], [39]]), np.zeros((2, 40), np.int32)
    place("train_files.txt").write_text("data/modelnet40_ply_hdf5_2048/ply_data_train0.h5\n")
    place("shape_names.txt").write_text("airplane\nbathtub\n")
    place("ply_data_train_0_id2file.json").write_text("[]")


def shapenet_part():
    place("synsetoffset2category.txt").write_text("Airplane\t02691156\nTable\t04379243\n")
    synsets = {"02691156": [0, 3], "04379243": [47, 49]}
    for split in ("train", "val", "test"):
        for synset, parts in synsets.items():
            table(f"{synset}/{len(split)}f.txt", lifted(split), POINTS, np.resize(parts, 40))
        listed = json.dumps([f"shape_data/{synset}/{len(split)}f" for synset in synsets])
        place(f"train_test_split/shuffled_{split}_file_list.json").write_text(listed)


def dales_las():
    for name in ("train/5080_54435", "test/5080_54400"):
        las(f"{name}.las", [0, 1, 5, 8])


def dales_ply():
    for name in ("train/5080_54435_new", "test/5080_54400_new"):
        ply(f"{name}.ply", "testing", sem_class=np.resize([0, 1, 5, 8], 40), ins_class=range(40))


def toronto3d():
    place("Mavericks_classes_9.txt").write_text("Unclassified 0\nGround 1\n")
    place("Colors.xml").write_text("<colors/>")
    colours = dict(zip(("red", "green", "blue"), COLOURS.T, strict=True))
    for tile in (1, 2, 3, 4):
        labels = np.resize([0, 2, 8], 40)
        ply(f"L00{tile}.ply", **colours, scalar_Intensity=POINTS[:, 0], scalar_Label=labels)


def lidar_hd():
    for name in ("train/a", "val/b", "test/c"):
        las(f"{name}.laz", [2, 3, 5, 64, 65])


def scenes(folders, **labels):
    for folder in folders:
        arrays = {"coord": lifted(folder), "color": COLOURS} | ({} if "test" in folder else labels)
        for name, array in arrays.items():
            np.save(place(f"{folder}/{name}.npy"), array)


def pointcept():
    scenes(["train/a", "val/b", "test/c"], segment=np.resize([-1, 0, 7], 40))


def pointcept_scannet():
    labels = {"segment20": np.resize([-1, 0, 19], 40), "segment200": np.arange(40)}
    scenes(["train/scene0000_00", "val/scene0011_00", "test/scene0707_00"], **labels)


def pointcept_s3dis():
    scenes(["Area_1/office_1", "Area_5/office_1"], segment=np.resize([0, 12], (40, 1)))


SHAPES = (40, [4, 0, 2], {"chair", "xbox"})
DALES = (8, [1, 0, 1], {"ground", "power_lines", "buildings"})
# The preset, how many classes it has, the samples that each split names, and the classes in use.
MINIATURES = {
    semantic_kitti: ("semantic_kitti", 19, [2, 1, 0], {"car", "road", "traffic-sign"}),
    s3dis: ("s3dis", 13, [2, 0, 1], {"wall", "clutter"}),
    modelnet40_meshes: ("modelnet40", *SHAPES),
    modelnet40_resampled: ("modelnet40", *SHAPES),
    modelnet40_hdf5: ("modelnet40", *SHAPES),
    shapenet_part: (
        "shapenet_part",
        50,
        [2, 2, 2],
        {"airplane_0", "airplane_3", "table_0", "table_2"},
    ),
    dales_las: ("dales", *DALES),
    dales_ply: ("dales", *DALES),
    toronto3d: ("toronto3d", 8, [3, 0, 1], {"road_marking", "fence"}),
    lidar_hd: ("lidar_hd", 7, [1, 1, 1], {"ground", "vegetation", "permanent_structure"}),
    pointcept: ("pointcept", 2, [1, 1, 0], {"0", "7"}),
    pointcept_scannet: ("pointcept_scannet", 20, [1, 1, 0], {"wall", "otherfurniture"}),
    pointcept_s3dis: ("pointcept_s3dis", 13, [1, 0, 1], {"ceiling", "clutter"}),
}


@pytest.mark.parametrize("build", MINIATURES, ids=lambda build: build.__name__)
def test_a_preset_has_the_published_classes_and_splits(build):
    preset, classes, sizes, in_use = MINIATURES[build]
    build()
    data = prepare("data", Command().data_config(preset))(path="data")
    named = [item.split or "train" for item in data.index.items]
    assert [named.count(split) for split in ("train", "val", "test")] == sizes
    labels = np.concatenate(
        [np.ravel(t["label"].values) for t in data.targets_in(data.splits.train)]
    )
    assert (len(data.classes), {data.classes[n] for n in labels if n >= 0}) == (classes, in_use)
    assert len(next(iter(data.training_loader())).inputs.coords) > 0


@pytest.mark.parametrize(
    ("build", "outputs", "fields"),
    [
        (semantic_kitti, 4, {"intensity", "label", "instance"}),
        (s3dis, 3, {"red", "green", "blue", "part"}),
        (shapenet_part, 6, {"nx", "ny", "nz", "part"}),
        (pointcept, 3, {"color_0", "color_1", "color_2"}),
    ],
)
def test_a_preset_trains_scores_and_predicts(train, build, outputs, fields):
    build()
    preset = f"data={MINIATURES[build][0]}"
    run, metrics = train(preset, "data.path=data", "network.widths=[4,8]", tiny=False)
    model = run / "model.safetensors"
    split = "test" if "test/loss" in metrics else "val"
    main(["evaluate", f"model={model}", "data.path=data", f"split={split}", "output=scores"])
    scores = json.loads(Path("scores/metrics.json").read_text())
    assert scores[f"{split}/loss"] == pytest.approx(metrics[f"{split}/loss"], rel=1e-4)
    main(["predict", f"model={model}", "input=data", "output=out"])
    written = sorted(Path("out").rglob("*.ply"))
    cloud = read_cloud(written[0])
    assert (len(written), set(cloud.fields)) == (outputs, fields | {"prediction", "confidence"})
    np.testing.assert_allclose(cloud.points[:, :2], POINTS[:, :2], atol=1e-6)
