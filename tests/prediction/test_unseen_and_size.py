"""What a model is told of a sample: its size, and nothing of categories that training never saw."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch

import sparselight as sl
from run_files import metrics_of, rows
from sparselight.cli import main
from sparselight.datamodules import Sample, ShapeEncoder, StrokeEncoder
from sparselight.datamodules.kinds.datasets import DatasetData

pytestmark = pytest.mark.slow

BRIEF = [
    *(
        "trainer.max_epochs=1",
        "trainer.accelerator=cpu",
        "trainer.enable_progress_bar=false",
        "logger=csv",
    ),
    *("~callbacks.samples", "~callbacks.confusion", "++callbacks.value_plots=null"),
]
VGG = ["network=vgg", "network.width=8", "network.depth=1"]
CUBE = np.array(list(itertools.product(np.linspace(0, 1, 3), repeat=3)))


def train(folder, *words):
    assert main(["train", *BRIEF, f"hydra.run.dir={folder / 'run'}", *words]) == 0
    return folder / "run/model.safetensors"


def write_molecules(folder, molecules):
    """`molecules` are (elements, split)."""
    generator = np.random.default_rng(0)
    atoms, table = ["sample,element,x,y,z"], ["sample,split,gap,kind"]
    for number, (elements, split) in enumerate(molecules):
        for element in elements:
            atoms.append(f"{number},{element},{','.join(map(str, generator.normal(size=3)))}")
        table.append(f"{number},{split},{len(elements) + number % 3},{'ab'[number % 2]}")
    folder.mkdir()
    (folder / "atoms.csv").write_text("\n".join(atoms))
    (folder / "targets.csv").write_text("\n".join(table))
    return folder


@pytest.fixture(
    scope="module",
    params=[
        ["task=regression", "data.targets=[gap]"],
        # A channel for sulphur does not make it known.
        ["task=classification", "data.label=kind", "data.categories={element:[C,H,S]}"],
    ],
    ids=["values", "classes"],
)
def molecules(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("molecules")
    known = [(elements, split) for split in ("train", "val") for elements in ("CH", "CHH", "CC")]
    data = write_molecules(folder / "data", [*known, ("CHH", "test"), ("CSH", "test")])
    return train(folder, *VGG, "data=molecules", f"data.path={data}", *request.param), data


def test_a_molecule_of_unseen_elements_gets_no_value(molecules, caplog):
    predictor, points = sl.Predictor(molecules[0]), np.eye(3)
    name = "probabilities" if predictor.classes else "values"
    assert np.isfinite(predictor(points, fields={"element": list("CHH")})[name]).all()
    assert not caplog.text
    for elements in (["C", "S", "H"], ["Au"] * 3, ["C", "", "H"]):
        prediction = predictor(points, fields={"element": elements})
        assert np.isnan(prediction[name]).all()
        assert prediction.labels is None or prediction.labels.tolist() == [-1]
    assert "1 of 1 sample(s)" in caplog.text
    assert "element=Au" in caplog.text


def test_predict_leaves_its_cells_empty_and_counts_it(molecules, caplog):
    model, data = molecules
    assert main(["predict", f"model={model}", f"input={data}/atoms.csv", "output=out.csv"]) == 0
    results = [list(row.values())[2:] for row in rows("out.csv")]
    assert all(all(cells) for cells in results[:-1])
    assert not any(results[-1])
    assert "1 of 8 sample(s)" in caplog.text


def test_evaluate_leaves_it_out_and_counts_it(molecules, caplog):
    model, data = molecules
    assert main(["evaluate", f"model={model}", f"data.path={data}", "output=scored"]) == 0
    assert "1 of 2 sample(s)" in caplog.text
    predictor, truth = sl.Predictor(model), rows(data / "targets.csv")[-2]
    prediction = predictor(data / "atoms.csv")
    if predictor.classes:
        share = prediction.probabilities[-2, predictor.classes.index(truth["kind"])]
        name, expected = "test/loss", -np.log(share)
    else:
        name, expected = "test/mae", abs(prediction.values[-2, 0] - float(truth["gap"]))
    assert metrics_of("scored")[name] == pytest.approx(expected, rel=1e-3)
    assert metrics_of(model.parent)[name] == pytest.approx(expected, rel=1e-3)


def test_a_point_of_an_unseen_category_gets_no_label_and_no_score(tmp_path, caplog):
    generator = np.random.default_rng(0)
    Path("scans").mkdir()
    for split, paints in (("train", "rg"), ("val", "rg"), ("test", "rrgb")):
        lines = [
            f"{x},{y},{z},{paints[row % len(paints)]},{2 + row % 3}"
            for row, (x, y, z) in enumerate(generator.uniform(0, 4, (40, 3)))
        ]
        Path(f"scans/a_{split}.csv").write_text("\n".join(["x,y,z,paint,label", *lines]))
    words = ["data=scans", "data.path=scans", "data.features=[paint]", "task=segmentation"]
    words += ["network=unet", "++callbacks.scan_views=null"]
    model = train(tmp_path, *words, "network.widths=[4,4]", "data.crops_per_scan=1")
    assert "10 of 40 point(s)" in caplog.text
    predictor = sl.Predictor(model)
    labels, is_blue = predictor("scans/a_test.csv").labels, np.arange(40) % 4 == 3
    assert np.array_equal(labels == -1, is_blue)
    accuracy = (labels == np.arange(40) % 3)[~is_blue].mean()
    assert metrics_of(model.parent)["test/accuracy"] == pytest.approx(accuracy)


def test_the_mass_of_a_cube_is_learnt_from_its_size(tmp_path):
    Path("parts").mkdir()
    table = ["file,mass,split"]
    for number in range(24):
        side = (1, 10)[number % 2] * (1 + number / 1000)
        np.save(f"parts/{number}.npy", CUBE * side)
        table.append(f"{number}.npy,{side**3},{'train' if number < 20 else 'val'}")
    Path("parts/masses.csv").write_text("\n".join(table))
    words = [*VGG, "data=shapes", "data.path=parts", "data.table=masses.csv", "data.targets=[mass]"]
    model = train(tmp_path, *words, "task=regression", "data.batch_size=4", "trainer.max_epochs=8")
    small, large = (p.values.item() for p in sl.Predictor(model)([CUBE, CUBE * 10]))
    assert small < 250
    assert large > 750
    assert main(["train", f"resume={model.parent}", "trainer.max_epochs=9"]) == 0
    assert json.loads((model.parent / "metrics.json").read_text())["val/r2"] > 0.7


@pytest.mark.parametrize(("encoder", "axes"), [(ShapeEncoder(), 3), (StrokeEncoder(), 2)])
def test_only_real_targets_add_the_size(encoder, axes):
    def inputs(**answer):
        samples = [Sample(CUBE[:, :axes] * side, **answer) for side in (1, 4, 16)]
        data = DatasetData(train=samples, val=samples, classes=["a"], encoder=encoder)
        return next(iter(data.scoring_loader(data.splits.train))).inputs

    plain, sized = inputs(label=0), inputs(targets={"mass": 1.0})
    assert torch.equal(sized.features[:, :-1], plain.features)
    standardised = torch.tensor([-1.0, 0.0, 1.0]) * 1.5**0.5
    expected = standardised[sized.coords[:, 0].long()]
    torch.testing.assert_close(sized.features[:, -1], expected, atol=1e-3, rtol=0)
