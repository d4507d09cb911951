"""Regression and `Predictor`, from a user's files to arrays."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open

import sparselight as sl
from helpers import run_python
from run_files import metrics_of, rows
from sparselight.cli import main
from sparselight.datamodules import DataError, Sample, read_cloud

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
FORMATS = ROOT / "tests/formats"
SMALL = ["network.widths=[4,4]", "data.cache_dir=cache"]


def command(*words):
    assert main(list(map(str, words))) == 0


@pytest.fixture
def molecules(tmp_path):
    """Gives each molecule's elements, positions and two targets. The last 8 are the test."""
    generator, made = np.random.default_rng(0), []
    atoms, targets = ["sample,element,x,y,z,charge"], ["sample,split,gap,=mass"]
    for number in range(40):
        elements, positions = (
            generator.choice(list("CHO"), 5),
            generator.normal(size=(5, 3)).round(2),
        )
        gap, mass = 7 + (elements == "O").sum(), 1000 + 12.0 * (elements == "C").sum()
        mass = np.nan if number % 7 == 0 else mass
        made.append((elements, positions, [gap, mass]))
        for element, (x, y, z) in zip(elements, positions, strict=True):
            atoms.append(f"m{number},{element},{x},{y},{z},{'' if element == 'H' else 50 + x}")
        targets.append(f"m{number},{'test' if number >= 32 else 'train'},{gap},{mass}")
    (tmp_path / "qm").mkdir()
    (tmp_path / "qm/atoms.csv").write_text("\n".join(atoms))
    (tmp_path / "qm/targets.csv").write_text("\n".join(targets))
    return made


def test_regression_from_tables_to_arrays(train, molecules, fails, tmp_path):
    recipe = ["experiment=molecules", "data.path=qm", "data.targets=[gap,'=mass']", *SMALL]
    folder, metrics = train(*recipe, "data.val_fraction=0.2", tiny=False)
    model, truths = folder / "model.safetensors", np.array([m[2] for m in molecules])[32:]
    predictor = sl.Predictor(model)
    values = predictor("qm/atoms.csv").values
    assert (predictor.targets, predictor.classes, values.shape) == (["gap", "=mass"], None, (40, 2))
    errors = np.nanmean(np.abs(values[32:] - truths), axis=0)
    assert errors == pytest.approx([metrics["test/mae/gap"], metrics["test/mae/=mass"]], rel=1e-4)
    assert errors[1] < 50  # it would be about 1,000 without the scale
    assert Image.open(folder / "test_predicted_against_true.png").width > 800

    elements, positions, _ = molecules[3]
    as_sample = Sample(positions, features=elements[:, None])
    for result in (
        predictor(torch.tensor(positions), fields={"element": elements}),
        *predictor([as_sample]),
    ):
        np.testing.assert_allclose(result.values, values[3:4], rtol=1e-5)
    inputs = predictor.data.batch_maker(False)(
        predictor.data.input_from_file(Path("qm/atoms.csv")).samples
    ).inputs
    np.testing.assert_allclose(sl.load_model(model)(inputs).detach(), values, rtol=1e-5)
    head = predictor.network.head(torch.from_numpy(predictor.embed("qm/atoms.csv"))).detach()
    np.testing.assert_allclose(predictor.decoder.decode(head)["values"], values, rtol=1e-5)
    with pytest.raises(DataError, match="no field 'element'"):
        predictor(positions)

    command("evaluate", f"model={model}", "data.path=qm", "votes=3", "output=voted")
    command("predict", f"model={model}", "input=qm", "votes=3", "output=p.csv")
    assert list(rows("p.csv")[0]) == ["file", "sample", "gap", "'=mass"]
    voted = np.array([float(row["gap"]) for row in rows("p.csv") if int(row["sample"][1:]) >= 32])
    assert np.abs(voted - truths[:, 0]).mean() == pytest.approx(
        metrics_of("voted")["test/mae/gap"], rel=1e-4
    )
    assert metrics_of("voted")["test/mae/gap"] != pytest.approx(metrics["test/mae/gap"], rel=1e-6)
    assert "would replace an input" in fails(
        "predict", f"model={model}", "input=qm", "output=qm/targets.csv"
    )
    assert "model has the targets" in fails(
        "evaluate", f"model={model}", "data.path=qm", "data.targets=[gap]"
    )

    # A kept head keeps its scale, though other samples train now.
    again, _ = train(
        *recipe[:3], f"model={model}", "data.val_fraction=0.5", name="again", tiny=False
    )
    assert sl.Predictor(again / "model.safetensors").decoder == predictor.decoder


def test_regression_at_points(train, molecules):
    data = ["data=scans", "data.path=qm", "data.table=targets.csv", "data.group=sample"]
    folder, metrics = train(
        *data, "data.targets=charge", "task=regression", "network=unet", *SMALL, tiny=False
    )
    model = f"model={folder}/model.safetensors"
    for votes in (1, 2):
        words = [model, "overwrite=true", f"votes={votes}"]
        command("predict", *words, "input=qm/atoms.csv", "output=out.csv")
        command("evaluate", *words, "data.path=qm", "output=scored")
        tested = [r for r in rows("out.csv")[160:] if r["element"] != "H"]
        mae = np.mean([abs(float(r["predicted_charge"]) - float(r["charge"])) for r in tested])
        assert mae == pytest.approx(metrics_of("scored")["test/mae"], rel=1e-4)
        assert (mae == pytest.approx(metrics["test/mae"], rel=1e-5)) == (votes == 1)


def test_two_ranks_score_a_regression_as_one_process_does(train, molecules):
    """Three test batches leave the second rank a filler."""
    recipe = ["experiment=molecules", "data.path=qm", "data.targets=[gap,'=mass']", *SMALL]
    ranks = [
        "trainer=ddp",
        "trainer.devices=2",
        "trainer.limit_test_batches=null",
        "data.batch_size=3",
    ]
    folder, metrics = train(*recipe, *ranks, "freeze=[stem]", "trainer.max_epochs=1", tiny=False)
    command("evaluate", f"model={folder}/model.safetensors", "data.path=qm", "output=scored")
    assert metrics_of("scored") == pytest.approx(
        {k: v for k, v in metrics.items() if "test/" in k}, rel=1e-3
    )


def test_a_released_scan_model_takes_files_arrays_and_samples():
    scan = FORMATS / "folders-v1/scans/d_test.csv"
    predictor, cloud = sl.Predictor(FORMATS / "folders-v1/run/model.safetensors"), read_cloud(scan)
    result, features = predictor(scan), predictor.data.features
    truth = np.select([cloud.fields["classification"] == code for code in (2, 6)], [0, 1], -1)
    stored = metrics_of(FORMATS / "folders-v1/run")["test/loss"]
    assert -np.log(result.probabilities[truth >= 0, truth[truth >= 0]]).mean() == pytest.approx(
        stored, rel=1e-4
    )

    sample = Sample(
        cloud.points,
        features=np.array([cloud.fields[name] for name in features])
        .reshape(len(features), len(truth))
        .T,
    )
    np.testing.assert_allclose(predictor(sample).probabilities, result.probabilities, atol=1e-6)
    holed = np.vstack([[np.nan] * 3, cloud.points])
    fields = {name: np.append(0, values) for name, values in cloud.fields.items()}
    assert predictor(holed, fields=fields).labels.tolist() == [-1, *result.labels]
    assert len(predictor.embed(scan)) == len(truth)
    assert len(predictor(scan.parent)) == 4
    with pytest.raises(DataError, match="takes 3 axes"):
        predictor(cloud.points[:, :2], fields=cloud.fields)


def test_strokes_are_prepared_as_a_file_is_and_load_no_framework(tmp_path):
    (tmp_path / "a.csv").write_text("stroke,x,y\n0,0,0\n0,5,9\n1,9,0\n1,3,3\n")
    printed = run_python(
        f"""
import sys, numpy as np, torch, sparselight as sl
from sparselight.cli import main
predictor = sl.Predictor(r"{FORMATS}/v1/model.safetensors")
state = torch.get_rng_state()
drawn = predictor(strokes=[[(0, 0), (5, 9)], np.array([[9, 0], [3, 3]])])
assert drawn.probabilities.shape == (1, 10) and drawn.values is None
assert np.array_equal(drawn.probabilities, predictor("a.csv").probabilities)
assert not np.array_equal(drawn.probabilities, predictor([(0, 0), (5, 9), (9, 0), (3, 3)]).probabilities)
assert torch.equal(state, torch.get_rng_state())
main(["predict", r"model={FORMATS}/v1/model.safetensors", "input=a.csv", "output=b.csv"])
print(*sys.modules)
""",
        cwd=tmp_path,
    )
    assert not {"pytorch_lightning", "lightning_fabric", "hydra", "omegaconf"} & set(
        printed.split()
    )


def test_an_image_as_an_array_is_its_file(train, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(8, 6, 9), dtype=np.uint8)
    for number, image in enumerate(pixels):
        (tmp_path / "pictures" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "pictures" / str(number % 2) / f"{number}.png")
    scaled = "+data.transforms.scaled={type:MeanStd,mean:[0.5],std:[0.1]}"
    folder, _ = train("data=images", "data.path=pictures", "data.cache_dir=cache", scaled)
    predictor = sl.Predictor(folder / "model.safetensors")
    from_file, *others = predictor(["pictures/0/0.png", pixels[0], pixels[0] / 255])
    for other in others:
        np.testing.assert_allclose(other.probabilities, from_file.probabilities, atol=1e-6)


@pytest.fixture
def project(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return ["--config-dir", str(ROOT / "examples/project")]


def test_a_users_data_config_says_where_and_the_model_says_how(train, project, fails):
    folder, metrics = train(
        *project,
        "experiment=arcs",
        "data.encoder.extent=7",
        "trainer.limit_test_batches=null",
        tiny=False,
    )
    model = f"model={folder}/model.safetensors"
    assert "does not say what it reads" in fails("evaluate", model, *project)
    command("evaluate", model, *project, "data=arcs", "output=scored")
    assert metrics_of("scored")["test/loss"] == pytest.approx(metrics["test/loss"], rel=1e-5)
    command(
        "predict", model, *project, f"data={ROOT}/examples/project/data/arcs.yaml", "output=p.csv"
    )
    shares = [float(row["p_right" if n % 2 else "p_left"]) for n, row in enumerate(rows("p.csv"))]
    assert -np.log(shares).mean() == pytest.approx(metrics["test/loss"], rel=1e-4)
    command("predict", model, *project, "data=arcs", "data.test.count=3", "output=few.csv")
    assert len(rows("few.csv")) == 3
    arc = sys.modules["curves"].Arcs(1, seed=1)[0]
    found = sl.Predictor(folder / "model.safetensors")(arc.points).probabilities
    assert found[0, 0] == pytest.approx(shares[0], rel=1e-4)


def test_a_users_datamodule_is_scored_and_predicted(train, own_data):
    folder, _ = train(*own_data)
    Path("lines.yaml").write_text("_target_: their_data.Lines")
    words = [f"model={folder}/model.safetensors", *own_data[:2], "data=lines.yaml", "split=train"]
    command("evaluate", *words, "output=scored")
    command("predict", *words, "output=p.csv")
    assert len(rows("p.csv")) == 12
    lines = sys.modules["their_data"].Lines().train_dataloader()
    network = sl.load_model(folder / "model.safetensors")
    losses = [torch.nn.functional.cross_entropy(network(x), y).item() for x, y in lines]
    assert metrics_of("scored")["train/loss"] == pytest.approx(np.mean(losses), rel=1e-5)


def test_a_users_own_parts_come_back_by_name(train, project, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", "walks"])
    runpy.run_path(str(ROOT / "examples/project/make_trails.py"))
    recipe = ["experiment=trails", "data.path=walks", "data.longest=5", "task.tolerance=70"]
    folder, metrics = train(
        *project, *recipe, "data.cache_dir=cache", "trainer.limit_test_batches=null", tiny=False
    )
    command(
        "evaluate",
        f"model={folder}/model.safetensors",
        *project,
        "data.path=walks",
        "output=scored",
    )
    assert metrics_of("scored") == pytest.approx(
        {k: v for k, v in metrics.items() if "test/" in k}, rel=1e-4
    )
    data = sl.Predictor(folder / "model.safetensors").data
    assert (data.longest, data.transforms[0].height) == (5, 0.3)
    with safe_open(folder / "model.safetensors", "pt") as file:
        assert str(Path.cwd()) not in str(file.metadata())


def test_a_model_cannot_make_evaluate_run_code(train, caplog):
    from sparselight.models.storage import read_model, write_model

    weights, description = read_model(FORMATS / "v1/model.safetensors")
    planted = {"_target_": "os.mkdir", "path": "ran"}
    metrics = {"a": planted, "b": {"type": "Accuracy", "top_k": planted}, "f1": "F1Score"}
    description["task_settings"] = {"loss": [planted], "metrics": metrics}
    description["modules"] = ["script"]
    write_model(Path("m.safetensors"), weights, description)
    Path("script.py").write_text("import os; os.mkdir('ran')")
    command("evaluate", "model=m.safetensors", "--config-dir", ".", "split=val", "output=scored")
    assert not Path("ran").exists()
    assert "val/f1" in metrics_of("scored")
    assert not {"val/objective", "val/a", "val/b"} & metrics_of("scored").keys()
    assert "trust=true" in caplog.text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("task=regression", "no real targets; name them with data.targets"),
        ("task.metrics=[ConfusionMatrix]", "must give a number, or one for each class"),
        ("task.metrics=[F1score]", "did you mean 'F1Score'"),
        ("recipe.warmup_steps=0.5", "recipe.warmup_steps must be int"),
    ],
)
def test_mistakes_are_told_before_training(words, message, fails, tiny):
    assert message in fails("train", *tiny, words)
