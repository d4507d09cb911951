"""Reading InkML."""

import pytest

from format_samples import SYMBOLS, ink, truth
from sparselight.datamodules import DataError
from sparselight.datamodules.formats.pens.pen_files import read_drawings
from sparselight.datamodules.formats.remarks import collecting

FORMAT = '<traceFormat><channel name="T"/><channel name="Y" orientation="-ve"/><channel name="X"/></traceFormat>'
TURN = '<canvasTransform xml:id="t"><mapping type="affine">{}<affine>0 -1 10, 2 0 0,</affine></mapping></canvasTransform>'
SWAP = '<bind source="X" column="2"/><bind source="Y" column="1"/>'


@pytest.mark.parametrize(
    ("content", "stroke"),
    [
        ("<trace>1 2,\n3.5 4,</trace>", [[1, -2], [3.5, -4]]),
        (
            "<trace>1125 18432,'23'43,\"7\"-8,3-5</trace>",
            [[1125, -18432], [1148, -18475], [1178, -18510], [1211, -18540]],
        ),
        ("<trace>1 2,'1'1,**,!#A!0</trace>", [[1, -2], [2, -3], [3, -4], [10, 0]]),
        (FORMAT + "<trace>0 1 2, 9 3 4</trace>", [[2, 1], [4, 3]]),
        (
            f'<definitions><context xml:id="c">{FORMAT}</context></definitions><traceGroup contextRef="#c"><trace>0 1 2</trace></traceGroup>',
            [[2, 1]],
        ),
        ('<trace type="penUp">9 9</trace><trace>1 2</trace>', [[1, -2]]),
        (f"<context>{TURN.format('')}</context><trace>1 2, 3 4</trace>", [[8, -2], [6, -6]]),
        (f"<definitions>{TURN.format('')}</definitions><trace>1 2</trace>", [[1, -2]]),
        (
            f'<definitions>{TURN.format(SWAP)}<context xml:id="c" canvasTransformRef="#t"/></definitions><trace contextRef="#c">1 2</trace>',
            [[9, -4]],
        ),
    ],
)
def test_inkml_traces(write, content, stroke):
    (drawing,) = read_drawings(write("a.inkml", ink(truth("é") + content)))
    assert ([own.tolist() for own in drawing.strokes], drawing.label) == ([stroke], "é")


@pytest.mark.parametrize(
    "change", [("affine", "table"), ("2 0 0", "0 2 0"), ("10,", "10 1,"), ("2 0 0,", "")]
)
def test_an_inkml_mapping_that_cannot_be_applied_is_refused(write, change):
    content = f"<context>{TURN.format('').replace(*change)}</context><trace>1 2</trace>"
    with pytest.raises(DataError, match="line 2: its canvasTransform is no affine mapping"):
        read_drawings(write("a.inkml", ink(content)))


def test_each_labelled_inkml_group_is_a_drawing(write):
    with collecting() as remarks:
        drawings = read_drawings(write("a.inkml", SYMBOLS))
    assert [(d.key, d.label, [stroke.tolist() for stroke in d.strokes]) for d in drawings] == [
        ("4", "a", [[[1, -2], [3, -4]]]),
        ("5", "+", [[[6, -7], [8, -8]]]),
    ]
    assert remarks == [("trace(s) that are in no drawing", 1)]
