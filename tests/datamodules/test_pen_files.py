import pytest

from sparselight.datamodules import DataError
from sparselight.datamodules.formats.pens.pen_files import read_drawings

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


def pen_table(*rows):
    """Each row is a sample's name and a label, as in `1a`."""
    cells = "".join(f"{row[0]},{n},{n * n},{row[1]}\n" for n, row in enumerate(rows))
    return f"sample,x,y,label\n{cells}"


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("1a 1b 1a 1a 2b 2b", 3),
        ("1b 1a 1a 2b 2b", 2),
        ("1a 1a 1b 2b 2b", 4),
        ("1a 1a 1b 1b 2b 2b", 4),
        ("1a 2b 1a 2b 1b", 6),
    ],
)
def test_a_label_that_changes_within_a_sample_is_an_error(write, rows, line):
    with pytest.raises(DataError, match=f"line {line}: sample 1 has the labels 'a' and 'b'"):
        read_drawings(write("a.csv", pen_table(*rows.split())))


@pytest.mark.parametrize("rows", ["1a 1a 2a 2a 1b 1b 2b 2b", "1a 1a 1b 1b 2a 2a 2b 2b"])
def test_numbers_may_start_again_for_each_class(write, rows):
    drawings = read_drawings(write("a.csv", pen_table(*rows.split())))
    assert [drawing.key + drawing.label for drawing in drawings] == rows.split()[::2]


def test_a_writer_that_changes_within_a_sample_is_an_error(write):
    with pytest.raises(DataError, match="line 4: sample 1 has the writers 'Ann' and 'Anne'"):
        read_drawings(write("a.csv", "writer,sample,x,y\nAnn,1,0,0\nAnn,1,1,1\nAnne,1,2,2\n"))


def test_a_first_row_that_a_quoted_cell_breaks_is_no_title(write):
    text = 'sample,writer,x,y\n1,"Ann\nLee",0,1\n1,Ann,2,3\n2,Bo,1,1\n2,Bo,4,2\n'
    with pytest.raises(DataError, match="line 2: a quoted cell must end"):
        read_drawings(write("a.csv", text))
