import pytest

from sparselight.datamodules.formats.drawings import read_drawings

STROKE = ".PEN_DOWN\n0 0\n1 1\n.PEN_UP\n"
GROUP = '<traceGroup><annotation type="truth">a</annotation>{}<trace>0 0,1 1</trace></traceGroup>'
WRITER = '<annotation type="writer">{}</annotation>'
BY_TWO_WRITERS = {
    "before.unp": "".join(f'.WRITER_ID {w}\n.SEGMENT C ? ? "a"\n{STROKE}' for w in ("Ann", "Bo")),
    "after.unp": f".WRITER_ID Ann\n{STROKE}.WRITER_ID\nBo\n{STROKE}"
    + '.SEGMENT C 0 ? "a"\n.SEGMENT C 1 ? "a"\n',
    "a.inkml": f"<ink>{WRITER.format('Ann')}{GROUP.format('')}{GROUP.format(WRITER.format('Bo'))}</ink>",
    "a.csv": "writer,sample,x,y\nAnn,1,0,0\nAnn,1,1,1\nBo,1,0,0\nBo,1,1,1\n",
}


@pytest.mark.parametrize("name", BY_TWO_WRITERS)
def test_a_drawing_knows_its_writer(write, name):
    drawings = read_drawings(write(name, BY_TWO_WRITERS[name]))
    assert [drawing.writer for drawing in drawings] == ["Ann", "Bo"]


def test_comments_name_the_writers_only_in_the_form_of_pendigits(write):
    def writers(name, *comments):
        text = "".join(f'.SEGMENT DIGIT ? ? "8"\n.COMMENT {c}\n{STROKE}' for c in comments)
        return [drawing.writer for drawing in read_drawings(write(name, text))]

    first, second, third = writers("a.tra", "8 12  224", "8  3   17", "8 12    5")
    assert first == third != second
    assert writers("a.tes", "8 12  224") != [first]
    assert writers("b.tra", "8 12  224", "1 12 1998") == [None, None]
