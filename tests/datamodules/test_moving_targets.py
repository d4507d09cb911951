"""Targets and normals follow the points. Each is checked against the points' own geometry."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from sparselight.datamodules import (
    Collate,
    DataError,
    FileData,
    Instances,
    Points,
    Sample,
    Scans,
    ShapeEncoder,
    Target,
    Values,
    Vectors,
    VoxelEncoder,
)
from sparselight.datamodules import transforms as t
from sparselight.datamodules.core.samples import Channel, CodedSample

LINEAR = [
    t.Rotate(180),
    t.Orient(),
    t.Scale(0.5),
    t.Shear(0.5),
    t.Flip([0, 1, 2]),
    t.Shift(3),
    t.Tilt(1.0),
]
EACH_LINEAR = pytest.mark.parametrize("transform", LINEAR, ids=lambda own: type(own).__name__)
ENCODERS = [VoxelEncoder(0.5), VoxelEncoder([0.5, 0.5, 0.2]), ShapeEncoder(size=32)]


def pairs(seed):
    """Points whose second half lies where the first half's vectors point."""
    generator = np.random.default_rng(seed)
    starts, arrows = generator.uniform(0, 9, (20, 3)), generator.normal(size=(20, 3))
    targets = {"to": Vectors(np.vstack([arrows, -arrows])), "first": Vectors(arrows[0])}
    targets["still"] = Values(np.vstack([arrows, arrows]), per_point=True)
    return Sample(np.vstack([starts, starts + arrows]), targets=targets)


@EACH_LINEAR
@pytest.mark.parametrize("encoder", ENCODERS, ids=["cubes", "slabs", "fitted"])
def test_a_vector_still_joins_its_two_points(transform, encoder):
    before = Points.of([pairs(seed) for seed in range(6)])
    placed = encoder.place(before)
    after = transform(placed, np.random.default_rng(0))
    assert not np.allclose(after.positions, placed.positions)
    starts, ends = after.positions.reshape(6, 2, 20, 3).swapaxes(0, 1)
    arrows = after.targets["to"].values.reshape(6, 2, 20, 3)[:, 0]
    np.testing.assert_allclose(arrows, ends - starts, atol=1e-9)
    np.testing.assert_allclose(after.targets["first"].values, arrows[:, 0], atol=1e-9)
    np.testing.assert_array_equal(after.targets["still"].values, before.targets["still"].values)


def test_a_batch_can_take_its_vectors_back_into_the_datas_axes():
    samples = [pairs(seed) for seed in range(3)]
    batch = Collate(VoxelEncoder(0.25), [t.Rotate(180), t.Scale(0.3)])(samples)
    first = batch.targets["first"]
    given = np.array([sample.targets["first"].values for sample in samples])
    assert not np.allclose(first.values, given * 4)
    np.testing.assert_allclose((first.from_grid[0] @ first.values[..., None])[..., 0], given)


@EACH_LINEAR
@pytest.mark.parametrize("voxel", [1.0, [0.5, 0.5, 0.2]])
def test_normals_stay_at_right_angles_to_their_plane(transform, voxel):
    generator = np.random.default_rng(1)
    normal = np.array([2.0, -1.0, 2.0]) / 3
    plane = np.cross(generator.normal(size=(30, 3)), normal)
    channels = [Channel("heat", 0.0), *(Channel("n", 0.0, axis, 0.1, 2.0) for axis in range(3))]
    features = np.tile([7.0, *(normal - 0.1) / 2], (30, 1))
    samples = [CodedSample(plane, features=features, channels=channels)] * 4
    after = transform(VoxelEncoder(voxel).place(Points.of(samples)), generator)
    assert (after.features[:, 0] == 7).all()
    normals = (after.features[:, 1:] * 2 + 0.1).reshape(4, 30, 3)
    chords = np.diff((after.positions * voxel).reshape(4, 30, 3), axis=1)
    np.testing.assert_allclose((chords * normals[:, 1:]).sum(2), 0, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(normals, axis=2), 1, atol=1e-5)


def write_scans(write, count=12):
    """Slopes whose normal is (-0.6, 0, 0.8), each with the objects 5 and 9 and some of none."""
    generator = np.random.default_rng(0)
    for number in range(count):
        xy = generator.uniform(0, 8, (200, 2))
        points = np.column_stack([xy, 0.75 * xy[:, 0]])
        objects = np.select([xy[:, 0] < 3, xy[:, 0] > 5], [5, 9], 0)
        columns = [points, np.tile([-0.6, 0, 0.8], (200, 1)), objects > 0, objects, points - 4]
        rows = "\n".join(",".join(map(str, row)) for row in np.column_stack(columns))
        path = write(f"{number}.csv", f"x,y,z,nx,ny,nz,label,tree,dx,dy,dz\n{rows}\n")
    return path.parent


def test_the_normals_of_a_file_turn_with_its_points(write):
    seen = []

    def witness(points, generator):
        seen.append(points)
        return points

    steps = [t.Rotate(180), t.Flip([0, 1]), witness]
    data = Scans(write_scans(write), features=["nx", "ny", "nz"], transforms=steps, batch_size=4)
    data.setup("fit")
    next(iter(data.train_dataloader()))
    points = seen[-1]
    for rows in points.slices():
        chords, normals = np.diff(points.positions[rows], axis=0), points.features[rows][1:]
        assert np.abs(normals[0] - [-0.6, 0, 0.8]).max() > 0.01
        np.testing.assert_allclose((chords * normals).sum(1), 0, atol=1e-3)


def with_objects(seed):
    points = np.random.default_rng(seed).uniform(0, 9, (6, 3))
    return Sample(points, np.zeros(6, int), targets={"id": Instances([5, 5, 9, 0, -3, np.nan])})


def test_mixed_scenes_keep_their_objects_apart():
    points = VoxelEncoder().place(Points.of([with_objects(seed) for seed in range(4)]))
    mixed = t.MixScenes(probability=1.0)(points, np.random.default_rng(0))
    sizes = np.bincount(mixed.sample)
    assert sizes.max() > 6
    for rows, size in zip(mixed.slices(), sizes, strict=False):
        numbers = mixed.targets["id"].values[rows]
        assert len(set(numbers[numbers > 0])) == 2 * size // 6
        assert ((numbers == 0).sum(), (numbers == -1).sum()) == (size // 6, 2 * size // 6)


@pytest.mark.parametrize("crop_size", [None, 7.0])
def test_objects_and_vectors_come_from_fields_through_crops_and_the_cache(write, crop_size):
    folder = write_scans(write)
    for _ in ("parsed", "cached"):
        vectors = {"offset": ["dx", "dy", "dz"]}
        data = Scans(
            folder,
            label="auto",
            instance="tree",
            vectors=vectors,
            crop_size=crop_size,
            batch_size=4,
        )
        data.setup("fit")
        inputs, targets, inverse = next(iter(data.train_dataloader()))
        sample, numbers = inputs.coords[inverse, 0], targets["instance"].values
        assert ((numbers > 0) == (targets["label"].values == 1)).all()
        owners = [
            set(sample[numbers == number].tolist()) for number in numbers[numbers > 0].unique()
        ]
        assert len(owners) >= 4
        assert all(len(owner) == 1 for owner in owners)
        # These vectors are the points' places, less a constant.
        gaps = (targets["offset"].values - inputs.coords[inverse, 1:])[sample == 0]
        assert (gaps.amax(0) - gaps.amin(0)).max() < 1.001


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (Instances([1.5, 2]), "must be whole, got 1.5"),
        (Instances([[1], [2]]), "a whole number for each point"),
        (Vectors([1.0, 2.0]), "each of the points' 3 axes, got 2"),
    ],
)
def test_a_target_that_cannot_be_is_refused(target, message):
    with pytest.raises(DataError, match=message):
        Collate(VoxelEncoder())([Sample(np.eye(3)[:2], targets={"a": target})])


def test_a_vector_with_a_gap_is_missing_as_a_whole():
    sample = Sample(np.eye(2), targets={"a": Vectors([[1.0, np.nan], [1.0, 2.0]])})
    assert Points.of([sample]).targets["a"].known().tolist() == [[False, False], [True, True]]


@dataclass(frozen=True)
class Place(Target):
    """A user's type: a position, which also shifts."""

    unit: str = "m"

    missing = np.nan

    def as_rows(self):
        return np.reshape(self.values, (1, -1))

    def known(self):
        return self.values == self.values

    def transformed(self, affine):
        return replace(self, values=affine.positions(self.values))


class Marked(FileData):
    suffixes = (".marked",)

    def read(self, path):
        points = np.loadtxt(path)
        yield Sample(points, targets={"mark": Place(points[0], unit="ft")})


def test_a_users_type_of_target_is_carried_and_cached(write, monkeypatch):
    path = write("a.marked", "1 2 3\n9 4 1\n")
    for _ in ("parsed", "cached"):
        (sample,) = (
            Marked(path, encoder=VoxelEncoder(0.5), val_fraction=0, test_fraction=0).load().train
        )
        mark = sample.targets["mark"]
        assert (type(mark), mark.unit, mark.values.tolist()) == (Place, "ft", [1, 2, 3])
        monkeypatch.setattr(np, "loadtxt", None)  # the file must not be parsed again
    points = VoxelEncoder(0.5).place(Points.of([sample]))
    for transform in LINEAR:
        points = transform(points, np.random.default_rng(0))
    np.testing.assert_allclose(points.targets["mark"].values[0], points.positions[0])


def test_vectors_are_refused_where_the_files_axes_are_not_the_grids(write):
    path = write("a.csv", "x,y,z,u,v,w\n7.001,46.001,500,1,0,0\n7.002,46.002,501,0,1,0\n")
    with pytest.raises(DataError, match="the axes of data.vectors are unclear"):
        Scans(path, crs="EPSG:4326", vectors={"wind": ["u", "v", "w"]}, val_fraction=0).load()
