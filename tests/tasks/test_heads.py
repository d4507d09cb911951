"""Named heads, from YAML to the delivery."""

import json
import runpy
from pathlib import Path

import laspy
import numpy as np
import pytest
import torch

import sparselight as sl
from running import SHORT
from sparselight.cli import main
from sparselight.datamodules import Classes, Sample, TargetBatch, Values
from sparselight.tasks import Classification, Sums

pytestmark = pytest.mark.filterwarnings("ignore")

EXAMPLE = Path(__file__).parents[2] / "examples/project"
SMALL = ["network=unet", "network.widths=[8,8]", "network.depth=1", "data.encoder.voxel_size=0.5"]
HEADS = [
    "data.targets=[height]",
    "+data.vectors.offset=[dx,dy,dz]",
    "task.heads={height:regression,offset:{type:regression,weight:0.5,loss:l1}}",
]


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """Poles on flat ground. Each point knows its height, and the way to its pole's foot."""
    folder, generator = tmp_path_factory.mktemp("survey"), np.random.default_rng(0)
    for number, split in enumerate(["train", "train", "val", "test"]):
        feet = np.repeat(generator.uniform(0, 12, (8, 3)) * [1, 1, 0], 40, axis=0)
        up = generator.uniform([-0.3, -0.3, 0.5], [0.3, 0.3, 4], (320, 3))
        ground = generator.uniform(0, 12, (700, 3)) * [1, 1, 0]
        las = laspy.create(point_format=3)
        las.add_extra_dims([laspy.ExtraBytesParams(n, "f4") for n in ("height", "dx", "dy", "dz")])
        las.x, las.y, las.z = np.add(np.vstack([ground, feet + up]), [100 * number, 0, 0]).T
        las.classification, las.height = np.repeat([2, 5], [700, 320]), las.z
        las.dx, las.dy, las.dz = np.vstack([np.full((700, 3), np.nan), -up]).T
        las.write(folder / f"{split}_{number}.las")
    return folder


def data_of(survey):
    return ["data=scans", f"data.path={survey}", "task=segmentation", *SMALL]


@pytest.fixture(scope="module")
def run(survey, tmp_path_factory):
    folder = tmp_path_factory.mktemp("heads") / "run"
    words = [*data_of(survey), *HEADS, *SHORT, "optimizer=adamw", "optimizer.lr=0.03"]
    words += ["trainer.max_epochs=30", "trainer.check_val_every_n_epoch=30", "data.batch_size=1"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder.parent))
        patch.setenv("PL_GLOBAL_SEED", "0")
        assert main(["train", *words, f"hydra.run.dir={folder}"]) == 0
    return folder


@pytest.fixture
def model(run):
    return run / "model.safetensors"


@pytest.fixture
def scan(survey):
    return laspy.read(survey / "test_3.las")


def test_each_heads_scores_are_those_of_its_predictions(run, model, scan):
    logged = json.loads((run / "metrics.json").read_text())
    result = sl.Predictor(model)(scan.xyz)
    is_pole, said_pole = scan.classification == 5, result.labels == 1
    iou = (is_pole & said_pole).sum() / (is_pole | said_pole).sum()
    assert logged["test/iou/5"] == pytest.approx(iou, abs=1e-6)
    assert iou > 0.8
    heights, offsets = result.heads["height"].values, result.heads["offset"].values
    assert logged["test/height/mae"] == pytest.approx(np.abs(heights[:, 0] - scan.z).mean(), 1e-4)
    truth = np.column_stack([scan.dx, scan.dy, scan.dz])
    assert logged["test/offset/mae"] == pytest.approx(np.nanmean(np.abs(offsets - truth)), 1e-4)
    assert logged["test/height/r2"] > 0.5


def test_evaluate_scores_every_head_as_the_run_did(run, model, survey):
    assert main(["evaluate", f"model={model}", f"data.path={survey}", "output=scores"]) == 0
    again = json.loads(Path("scores/metrics.json").read_text())
    logged = json.loads((run / "metrics.json").read_text())
    for key in ("test/mean_iou", "test/height/mae", "test/offset/rmse", "test/objective"):
        assert again[key] == pytest.approx(logged[key], 1e-5)


@pytest.mark.parametrize("options", [[], ["data.tile_points=300"]], ids=["whole", "tiles"])
def test_the_delivery_has_the_classes_and_the_other_heads(model, survey, scan, options):
    words = [f"model={model}", f"input={survey}/test_3.las", "output=out.las", *options]
    assert main(["predict", *words, "field=classification", "allow_unchanged=true"]) == 0
    written, expected = laspy.read("out.las"), sl.Predictor(model)(scan.xyz)
    np.testing.assert_array_equal(written.classification, np.array([2, 5])[expected.labels])
    np.testing.assert_allclose(written.predicted_height, expected["height/values"][:, 0], atol=1e-4)
    offsets = np.column_stack([written[f"predicted_offset_{axis}"] for axis in range(3)])
    np.testing.assert_allclose(offsets, expected["offset/values"], atol=1e-4)


def test_the_network_alone_gives_a_mapping_in_the_datas_units(model, scan):
    predictor = sl.Predictor(model)
    batch = predictor.data.batch_maker(False)([Sample(scan.xyz, np.zeros(len(scan), int))])
    expected = predictor(scan.xyz)
    for network in (sl.load_model(model), sl.optimize_for_inference(sl.load_model(model))):
        with torch.no_grad():
            outputs = network(batch.inputs)
        assert list(outputs) == ["main", "height", "offset"]
        for name in ("height", "offset"):
            rows = outputs[name].features[batch.inverse]
            np.testing.assert_allclose(rows, expected.heads[name].values, atol=1e-4)
    assert predictor.embed(scan.xyz).shape == (len(scan), 8)


@pytest.mark.slow
def test_onnx_gives_every_head(model, scan):
    import onnxruntime

    sl.export_onnx(model, "model.onnx", prepare=True)
    session, expected = onnxruntime.InferenceSession("model.onnx"), sl.Predictor(model)(scan.xyz)
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(None, {"points": scan.xyz}), strict=True))
    np.testing.assert_array_equal(outputs["labels"], expected.labels)
    for key in ("height/values", "offset/values"):
        np.testing.assert_allclose(outputs[key], expected[key], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("heads", "kept"),
    [
        (HEADS, ["main", "height", "offset"]),
        (["data.targets=[height]", "task.heads={height:regression}"], ["main", "height"]),
    ],
)
def test_fine_tuning_starts_each_head_from_the_one_of_its_name(
    train, model, survey, scan, heads, kept
):
    still = ["optimizer.lr=0", "freeze=[stem,unet]", "trainer.max_epochs=1"]
    folder, _ = train(*data_of(survey), *heads, f"model={model}", *still, tiny=False)
    before, after = (sl.Predictor(own)(scan.xyz) for own in (model, folder / "model.safetensors"))
    assert ["main", *after.heads] == kept
    for key, array in after.arrays.items():
        np.testing.assert_allclose(array, before[key], atol=1e-5)


@pytest.mark.slow
def test_a_model_with_one_head_gains_a_second(train, survey, scan):
    first, _ = train(*data_of(survey), name="first", tiny=False)
    still = ["optimizer.lr=0", "freeze=[stem,unet]", "trainer.max_epochs=1"]
    start = f"model={first}/model.safetensors"
    second, scores = train(*data_of(survey), *HEADS, start, *still, tiny=False)
    before, after = (sl.Predictor(own / "model.safetensors")(scan.xyz) for own in (first, second))
    np.testing.assert_allclose(after.probabilities, before.probabilities, atol=1e-5)
    assert "test/offset/mae" in scores


@pytest.mark.slow
def test_a_run_with_heads_resumes(train, survey):
    folder, _ = train(*data_of(survey), *HEADS, tiny=False)
    assert main(["train", f"resume={folder}", "trainer.max_epochs=3"]) == 0
    assert "test/offset/mae" in json.loads((folder / "metrics.json").read_text())


@pytest.mark.slow
def test_the_examples_task_learns_offsets_and_votes_turn_them_back(tmp_path):
    project = ["--config-dir", str(EXAMPLE)]
    assert main(["train", *project, "experiment=centres", "hydra.run.dir=run"]) == 0
    scores = json.loads(Path("run/metrics.json").read_text())
    assert scores["test/mean_iou"] > 0.9
    sample = runpy.run_path(str(EXAMPLE / "tokens.py"))["Tokens"](1, seed=5)[0]
    errors = [
        np.abs(result["offset/values"] - sample.targets["offset"].values).mean()
        for result in (sl.Predictor("run/model.safetensors", votes=n)(sample) for n in (1, 8))
    ]
    assert errors[1] < errors[0] < 0.6  # offsets of zero would be wrong by about 2


class TwoOutputs(torch.nn.Module):
    def forward(self, x):
        return {"mass": x[:, :1], "kind": x[:, 1:]}


def test_a_module_may_return_a_mapping_and_the_losses_are_weighted():
    x, labels, masses = torch.randn(5, 4), torch.tensor([0, 1, 2, 1, 0]), torch.randn(5, 1)
    heads = {"mass": {"type": "regression", "loss": "l1", "weight": 0.25}}
    batch = TargetBatch(x, {"label": Classes(labels), "mass": Values(masses)})
    loss = Classification(TwoOutputs(), heads=heads).step(batch, Sums())["loss"]
    expected = torch.nn.functional.cross_entropy(x[:, 1:], labels)
    torch.testing.assert_close(loss, expected + 0.25 * (x[:, :1] - masses).abs().mean())


@pytest.mark.parametrize(
    ("network", "heads", "message"),
    [
        (TwoOutputs(), None, "One must be left for the task itself"),
        (TwoOutputs(), {"size": "regression"}, "but no size"),
        (torch.nn.Identity(), {"mass": "regression"}, "the network gives one output"),
        (TwoOutputs(), {"mass": "regresion"}, "did you mean 'regression'"),
        (TwoOutputs(), {"mass": {"type": "regression", "weight": -1}}, "a number from 0 up"),
        (
            TwoOutputs(),
            {"mass": {"type": "regression", "los": "l1"}},
            "did you mean 'task.heads.mass.loss'",
        ),
        (TwoOutputs(), ["mass"], "gives each name a task"),
    ],
)
def test_heads_that_do_not_fit_are_refused(network, heads, message):
    batch = TargetBatch(torch.ones(1, 4), {"label": Classes(torch.tensor([0]))})
    with pytest.raises(ValueError, match=message):
        Classification(network, heads=heads).step(batch, Sums())


def test_a_heads_step_gives_each_head_its_own_layers_and_width():
    head = [{"linear": 6}, "relu", {"linear": "$num_classes"}]
    spec = [
        {"submanifold_conv": 4},
        {"heads": {"kind": {"linear": "$num_classes"}, "offset": head}},
    ]
    network = sl.build_network(spec, in_channels=1, dim=1, num_classes=5, heads={"offset": 3})
    outputs = network(sl.SparseTensor.from_dense(torch.ones(1, 1, 2)))
    assert {name: own.features.shape[1] for name, own in outputs.items()} == {
        "kind": 5,
        "offset": 3,
    }
    with pytest.raises(sl.NetworkError, match="must be the last step"):
        sl.build_network([*spec, "relu"], in_channels=1, dim=1, num_classes=5)


@pytest.mark.slow
def test_shapes_keep_their_folders_classes_beside_a_table_of_targets(train):
    generator, rows = np.random.default_rng(0), ["file,mass"]
    for number in range(20):
        path = Path("parts", ["bolt", "nut"][number % 2], f"{number}.xyz")
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(path, generator.random((30, 3)))
        rows.append(f"{path.name},{number}")
    Path("parts/masses.csv").write_text("\n".join(rows))
    table = ["data.path=parts", "data.table=masses.csv", "data.targets=[mass]"]
    folder, scores = train("data=shapes", *table, "task.heads={mass:regression}")
    assert {"test/accuracy", "test/mass/mae"} <= scores.keys()
    model = f"model={folder}/model.safetensors"
    assert main(["predict", model, "input=parts/nut", "output=out.csv"]) == 0
    assert Path("out.csv").read_text().splitlines()[0].endswith("p_bolt,p_nut,mass")
