"""Text is UTF-8, or what a byte-order mark or the user says. Nothing is guessed."""

import io
import sys

import pytest

from sparselight import Predictor
from sparselight.cli import main
from sparselight.datamodules import DataError, Scans, Shapes, Strokes, read_cloud

LABELS = [("cp1252", "é"), ("cp1252", "Å"), ("cp1250", "łąka"), ("gbk", "建筑"), ("cp932", "表")]
INK = '<ink>\n<trace>0 0,1 1</trace>\n<annotation type="truth">{}</annotation></ink>'
DRAWINGS = {  # each has its label in line 3
    "a.csv": "sample,x,y,label\n\n1,0,0,{0}\n1,1,1,{0}\n",
    "a.unp": '\n\n.SEGMENT C ? ? "{}"\n.PEN_DOWN\n0 0\n1 1\n',
    "a.ndjson": '\n\n{{"word": "{}", "drawing": [[[0, 1], [0, 1]]]}}\n',
    "a.inkml": INK,
}
MISFIT = r"line 3: .* is not utf-8 text; .*data\.text_encoding"
PLY = "ply\nformat ascii 1.0\n{}element vertex 2\nproperty float x\nproperty float y\nproperty float z\n{}end_header\n"


def labels_of(data):
    return [item.label for item in data.index.items]


@pytest.mark.parametrize(("encoding", "label"), LABELS)
@pytest.mark.parametrize("name", DRAWINGS)
def test_a_drawings_label_needs_its_encoding_named(write, name, encoding, label):
    path = write(name, DRAWINGS[name].format(label).encode(encoding))
    with pytest.raises(DataError, match=MISFIT):
        labels_of(Strokes(path))
    assert labels_of(Strokes(path, text_encoding=encoding)) == [label]


@pytest.mark.parametrize(("encoding", "label"), LABELS)
@pytest.mark.parametrize("name", ["a.csv", "a.labels"])
def test_a_points_label_needs_its_encoding_named(write, name, encoding, label):
    if name == "a.csv":
        path = write(name, f"x,y,z,label\n0,0,0,a\n1,1,1,{label}\n".encode(encoding))
    else:
        path = write("a.txt", "0 0 0\n1 1 1\n")
        write(name, f"a\n\n{label}\n".encode(encoding))
    with pytest.raises(DataError, match=MISFIT):
        read_cloud(path)
    assert read_cloud(path, text_encoding=encoding).fields["label"].tolist() == ["a", label]


@pytest.mark.parametrize("options", [{"label": "note"}, {"features": ["note"]}, {"group": "note"}])
def test_a_stray_byte_is_an_error_only_in_a_column_that_is_used(write, options):
    path = write(
        "a.csv", b"# \xe9t\xe9\nx,y,z,label,note,h\xf6he\n0,0,0,a,caf\xe9,1\n1,1,1,b,tea,2\n"
    )
    assert Scans(path).index.entries[0][1].facts["values"] == ["a", "b"]
    with pytest.raises(DataError, match=MISFIT):
        Scans(path, **options).load()
    with pytest.raises(DataError, match=r"h\\xf6he.*data\.text_encoding"):
        Scans(path, features=["höhe"]).load()


def test_a_table_of_targets_is_checked_where_it_is_used(write):
    for name in "ab":
        root = write(f"{name}.xyz", "0 0 0\n1 1 1\n").parent
    write("t.csv", "file,label,mass (µg),remark\na,oak,1,à voir\nb,chêne,2,\n".encode("cp1252"))
    assert Shapes(root, table="t.csv", targets="mass").folder.table.values["mass"].tolist() == [
        1,
        2,
    ]
    with pytest.raises(DataError, match=MISFIT):
        labels_of(Shapes(root, table="t.csv"))
    assert labels_of(Shapes(root, table="t.csv", text_encoding="cp1252")) == ["oak", "chêne"]


def test_a_list_of_a_split_loses_no_name_to_its_encoding(write):
    for name in ("a/1", "a/2", "b/3", "b/été"):
        root = write(f"{name}.xyz", "0 0 0\n1 1 1\n").parents[1]
    write("test.txt", "a/1\n\nb/été\n".encode("cp1252"))
    with pytest.raises(DataError, match=MISFIT):
        labels_of(Shapes(root, test="test.txt"))


def test_a_stray_byte_in_a_comment_leaves_utf_8_labels_whole(write):
    comments = {"a.csv": b"# \xb0\n", "a.unp": b".COMMENT \xb0\n", "a.inkml": b"<!-- \xb0 -->"}
    for name, comment in comments.items():
        path = write(name, comment + DRAWINGS[name].format("é").encode())
        assert labels_of(Strokes(path)) == ["é"]


def test_a_property_name_must_fit_and_a_comment_need_not(write):
    path = write("a.ply", (PLY.format("comment Größe\n", "") + "1 2 3\n" * 2).encode("cp1252"))
    assert read_cloud(path).points.shape == (2, 3)
    write("a.ply", (PLY.format("", "property float höhe\n") + "1 2 3 4\n" * 2).encode("cp1252"))
    with pytest.raises(DataError, match=MISFIT):
        read_cloud(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_wins_over_the_key(write, encoding):
    path = write("a.csv", ("\ufeff" + DRAWINGS["a.csv"].format("é猫")).encode(encoding))
    assert labels_of(Strokes(path)) == labels_of(Strokes(path, text_encoding="cp1250")) == ["é猫"]


def test_utf_16_without_a_mark_is_asked_for(write):
    path = write("a.csv", DRAWINGS["a.csv"].format("é").encode("utf-16-le"))
    with pytest.raises(DataError, match="data.text_encoding=utf-16-le"):
        labels_of(Strokes(path))
    assert labels_of(Strokes(path, text_encoding="utf-16-le")) == ["é"]
    with pytest.raises(DataError, match="data.text_encoding must be"):
        Strokes(path, text_encoding="klingon")


@pytest.mark.parametrize(("declared", "saved"), [("windows-1250", "cp1250"), ("UTF-16", "utf-8")])
def test_xml_may_declare_its_encoding(write, declared, saved):
    text = f'<?xml version="1.0" encoding="{declared}"?>{INK.format("ł")}'
    assert labels_of(Strokes(write("a.inkml", text.encode(saved)))) == ["ł"]


def test_the_model_remembers_the_key(write, tmp_path, monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")
    rows = (f"{n},{i},{i * n},{'łż'[n % 2]}\n" for n in range(12) for i in range(3))
    path = write("a.csv", f"sample,x,y,label\n{''.join(rows)}".encode("cp1250"))
    words = ["data=strokes", f"data.path={path}", "data.text_encoding=cp1250", "network.width=4"]
    words += ["network.depth=1", "trainer.max_epochs=1", "trainer.accelerator=cpu"]
    assert main(["train", *words, f"hydra.run.dir={tmp_path}/run"]) == 0
    other = write("b.csv", "sample,x,y,label\nŁódź,0,0,ł\nŁódź,1,1,ł\n".encode("cp1250"))
    predictor = Predictor(tmp_path / "run/model.safetensors")
    assert predictor.data.text_encoding == "cp1250"
    assert predictor(other).probabilities.shape == (1, 2)


@pytest.mark.parametrize("errors", ["strict", "surrogateescape"])
def test_a_label_that_the_terminal_lacks_is_escaped(write, tmp_path, monkeypatch, errors):
    path = write("a.csv", "x,y,z,species\n0,0,0,chêne\n1,0,2,hêtre\n2,1,1,chêne\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", errors))
    assert main(["inspect", str(path)]) == 0
    sys.stdout.flush()
    assert b"ch\\xeane" in sys.stdout.buffer.getvalue()
