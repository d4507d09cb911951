"""YAML that would grow without bound is refused, and overrides may hold any text."""

import shlex
import shutil
from pathlib import Path

import pytest
import yaml

import sparselight as sl
from run_files import STORED, metrics_of, rows
from sparselight.cli import main

pytestmark = pytest.mark.slow


def doubling(first, repeat, levels):
    lines = (f"a{n + 1}: {repeat.format(n=n, next=n + 1)}" for n in range(levels))
    return "\n".join([f"a0: {first}", *lines])


# Each is past the limit, and small enough to end if there were none.
ENDLESS = {
    "aliases": (doubling("&a0 [x, x]", "&a{next} [*a{n}, *a{n}]", 12), "aliases repeat"),
    "merges": (doubling("&a0 {x: 1}", "&a{next} {{<<: [*a{n}, *a{n}]}}", 12), "aliases repeat"),
    "cycle": ("a0: &a [*a]", "inside its own value"),
    "nesting": ("a0: " + "[" * 200 + "]" * 200, "levels deep"),
    "aliased nesting": (doubling("&a0 x", "&a{next} [[[[[[*a{n}]]]]]]", 30), "levels deep"),
}
INTERPOLATED = {
    "texts": (doubling("x" * 5000, "${{.a{n}}}${{.a{n}}}", 10), "interpolations repeat"),
    "lists": (
        doubling([0] * 200, "['${{..a{n}}}', '${{..a{n}}}']", 7),
        "interpolations repeat",
    ),
    "cycle of lists": ("a0: ['${..a1}']\na1: ['${..a0}']", "contains itself"),
}


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize("kind", [*ENDLESS, *INTERPOLATED])
def test_endless_yaml_is_refused_wherever_it_is_read(fails, kind):
    text, cause = (ENDLESS | INTERPOLATED)[kind]
    write("own/network/inner.yaml", text)
    write("own/network/outer.yaml", "defaults: [vgg, inner]")
    assert cause in fails("summary", "--config-dir", "own", "network=outer")
    assert cause in fails("inspect", ".", "data=own/network/inner.yaml")

    shutil.copytree(STORED / "sweep", "sweep")
    trial = Path("sweep/seed-0_5c337b")
    write(trial / "config.yaml", f"{(trial / 'config.yaml').read_text()}{text}")
    assert cause in fails("train", f"resume={trial}")
    assert main(["report", "sweep"]) == 0
    assert cause in Path("sweep/results.csv").read_text()


@pytest.mark.parametrize("kind", ENDLESS)
def test_endless_yaml_is_refused_on_a_command_line(fails, kind):
    text, cause = ENDLESS[kind]
    assert cause in fails("inspect", ".", f"data.label_map={text}")


def test_a_deeply_nested_override_is_refused(fails):
    assert "nested too deeply" in fails("summary", "+a=" + "[" * 200 + "]" * 200)


@pytest.mark.parametrize(
    ("includes", "cause"),
    [
        ({"a": "a"}, "network/a is in its own defaults"),
        ({"a": "b", "b": "c", "c": "b"}, "is in its own defaults"),
        ({"a": "../network/a"}, "network/a is in its own defaults"),
        (
            {"a" * n: f"{'a' * (n + 1)}@x, {'a' * (n + 1)}@y" for n in range(1, 10)},
            "than 300 files",
        ),
    ],
)
def test_endless_defaults_are_refused(fails, includes, cause):
    write(f"own/network/{'a' * 10}.yaml", "width: 1")
    for name, included in includes.items():
        write(f"own/network/{name}.yaml", f"defaults: [{included}]")
    assert cause in fails("summary", "--config-dir", "own", "network=a")


@pytest.mark.parametrize("kind", ["cycle", "nesting", "aliases"])
def test_an_endless_spec_is_refused_in_python(kind):
    text = doubling("&a0 [x]", "&a{next} [*a{n}, *a{n}]", 20)
    spec = yaml.safe_load(text if kind == "aliases" else ENDLESS[kind][0])
    with pytest.raises(sl.NetworkError, match="the limit"):
        sl.build_network(spec | {"layers": ["relu"]}, in_channels=1, dim=2)


def test_a_few_aliases_and_the_deepest_nesting_are_read(capsys):
    layers = "[" * 46 + "relu" + "]" * 46
    write("own/network/mine.yaml", f"layers: [&a {{linear: 7}}, *a, {layers}, global_avg_pool]")
    assert main(["summary", "--config-dir", "own", "network=mine"]) == 0
    assert capsys.readouterr().out.count("Linear") == 2


@pytest.mark.parametrize(
    ("written", "names"),
    [
        ("{sol:2,bâti:6}", ["sol", "bâti"]),
        ("{cours d'eau: 2, 建物 #1: [6]}", ["cours d'eau", "建物 #1"]),
        ("""{no:2,"R&D (low), 12\\"":6}""", ["no", 'R&D (low), 12"']),
    ],
)
def test_class_names_of_any_text_pass_through_every_command(train, capsys, written, names):
    shutil.copytree(STORED / "scans", "relevés d'été")
    data = ["data.path=relevés d'été", f"data.label_map={written}"]
    assert main(["inspect", "relevés d'été", "data=scans", data[1]]) == 0
    printed = capsys.readouterr().out
    words = shlex.split(printed[printed.index("sparselight train") :].splitlines()[0])[2:]
    small = ["network.widths=[2,2]", "trainer.max_epochs=1", "callbacks=[checkpoints,sanitation]"]
    folder, metrics = train(*words, *small, tiny=False)
    assert sl.load_model(folder / "model.safetensors").classes == names

    again = next(word for word in words if word.startswith("data.label_map"))
    model = f"model={folder}/model.safetensors"
    assert main(["evaluate", model, data[0], again, "output=scored"]) == 0
    assert metrics_of("scored")[f"test/iou/{names[1]}"] == metrics[f"test/iou/{names[1]}"]


def test_a_sweep_keeps_such_text(tiny):
    shutil.copytree(STORED / "scans", "scans")
    write("own/network/forêt.yaml", "layers: [{linear: $num_classes}]")
    words = ["data=scans", "task=segmentation", "data.path=scans", "network=forêt", *tiny[2:]]
    words += ["--config-dir", "own", "callbacks=[checkpoints,sanitation]", "hydra.sweep.dir=sweep"]
    assert main(["train", "-m", *words, """data.label_map={'a, b':2,l'île:6}"""]) == 0
    (trial,) = rows("sweep/results.csv")
    model = sl.load_model(Path("sweep", trial["trial"], "model.safetensors"))
    assert model.classes == ["a, b", "l'île"]
