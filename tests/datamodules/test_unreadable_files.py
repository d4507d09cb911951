"""Files that are damaged, or in a format that has no reader, are refused with their cause."""

import json
import random

import pytest
import trimesh

from format_samples import BINVOX, PTX, PTX_HEAD, SQUARE, SYMBOLS, gltf, ink
from sparselight.datamodules import DataError, read_cloud
from sparselight.datamodules.formats.pens.pen_files import read_drawings
from sparselight.datamodules.formats.remarks import collecting


def read_any(path):
    return read_drawings(path) if path.suffix == ".inkml" else read_cloud(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.binvox", BINVOX[:-2], "claims 8 cells, but the data has 2"),
        ("a.binvox", BINVOX + b"\1\1", "claims 8 cells, but the data has 9"),
        ("a.binvox", BINVOX.replace(b"2 2 2", b"2048 2048 2048"), "the limit is 1024"),
        ("a.binvox", BINVOX.replace(b"scale 4", b"scale x"), "line 4: expected a number"),
        ("a.ptx", PTX_HEAD + "1 2 3 0.5\n", "claims 3 points in scan 0, but .* room for 1"),
        ("a.ptx", PTX.replace("0.25 1 2 3", "0.25"), "line 13: expected 7 numbers"),
        ("a.ptx", PTX.replace("0 1 0 0", "0 1 0 5"), "line 7: expected a transform"),
        ("a.ptx", PTX + "1 2 3 0.5\n", "line 14: expected a scan's number of columns"),
        ("a.inkml", ink("<trace>1 2,\n3 oops</trace>"), "line 3: expected a point's numbers"),
        ("a.inkml", ink("<trace>1 2 3 4</trace>"), "line 2: expected X Y between commas"),
        ("a.inkml", ink("<trace>'1'2</trace>"), "line 2: .* too few points before it"),
        ("a.inkml", ink("<trace>1 2"), "line 3: expected XML"),
        ("a.inkml", SYMBOLS.replace('Ref="0"', 'Ref="9"'), "line 2: .* names 0 elements"),
        ("a.inkml", '<!DOCTYPE ink [<!ENTITY a "b">]>' + SYMBOLS, "entity a is not expanded"),
        ("a.FBX", "", "assimp export IN.fbx OUT.ply"),
        ("a.rcp", "", "export it as E57"),
        ("a.unheard", "", "convert it to PLY, LAS or CSV"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_file_is_refused_with_its_cause(write, name, content, message):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        read_any(write(name, content))


MUTATED = {
    "a.binvox": BINVOX,
    "a.ptx": (PTX * 2).encode(),
    "a.inkml": SYMBOLS.encode(),
    "a.gltf": json.dumps(gltf({"NORMAL": SQUARE}, [0, 1, 2], node={"scale": [1, 2, 3]})).encode(),
    "a.glb": trimesh.creation.box().export(None, "glb"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MUTATED)
def test_mutated_files_are_read_or_refused(write, name):
    generator, refused, tries = random.Random(name), 0, 300
    for _ in range(tries):
        data = bytearray(MUTATED[name])
        # Most changes to JSON or XML stop at its parser; those to a number get further.
        digits = [place for place, byte in enumerate(data) if chr(byte).isdigit()]
        at = generator.choice(generator.choice([digits, range(len(data))]))
        data[at : at + generator.choice([0, 1, 1, 1, 5, 999])] = generator.choice(
            [b"", b"-1", b"0", b"3", b"\n", b"9" * 12, b"1e999", b",", generator.randbytes(1)]
        )
        try:
            with collecting():
                read = read_any(write(name, data))
        except DataError as error:
            refusal = error
        else:
            check_shapes(read)
            continue
        refused += 1
        assert name in str(refusal)
        assert not isinstance(refusal.__cause__, AssertionError | MemoryError)
    assert 0 < refused < tries


def check_shapes(read):
    if isinstance(read, list):
        assert {stroke.shape[1:] for drawing in read for stroke in drawing.strokes} == {(2,)}
        return
    assert read.points.shape[1:] == (3,)
    assert {len(values) for values in read.fields.values()} <= {len(read.points)}
    assert read.faces is None or 0 <= read.faces.min() <= read.faces.max() < len(read.points)
