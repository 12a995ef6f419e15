import pytest

from coverset.errors import InvalidInput, TooLarge
from coverset.images import COLUMN_SYNONYMS, Limits, find_header, read_table
from tests.images.encoding import file, workbook

CLEAN = "file,label,patient\na.png,bénin,007\nb.png,NA,7\n"
CELLS = [line.split(",") for line in CLEAN.splitlines()]
SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "quoted": "\n".join(", ".join(f'"{cell}"' for cell in row) for row in CELLS),
    "titles": "Cohort 3, reviewed\n\n;;\n" + CLEAN.replace(",", ";").replace("\n", "\n;;\n"),
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "decimal commas": "file;label;patient;size, mm\na.png;bénin;007;1,5\nb.png;NA;7;2,5",
    "synonyms": "Patient ID,,Diagnosis,File_Name\n007,x,bénin,a.png\n7,y,NA,b.png",
    "best name": "case,image_id,filename,label,patient_id\n1,1,a.png,bénin,007\n2,2,b.png,NA,7",
    "joined": CLEAN.replace("b.png", "file,label,patient\nb.png"),
    "xlsx": workbook([["Notes"]], [["Cohort 3"], [], *CELLS[:2], ["b.png", "NA", 7.0]]),
}


def table_of(data, **limits):
    return find_header(read_table(file("table", data), Limits(**limits)), COLUMN_SYNONYMS, ("file", "label"))


@pytest.mark.parametrize("name", SAVED_AS)
def test_tables_as_people_save_them(name):
    table = table_of(SAVED_AS[name])
    assert [[table.value(row, field) for field in CELLS[0]] for row in table.rows] == CELLS[1:]


@pytest.mark.parametrize(
    "data",
    [
        'Title\n\nfile,label\n"two\nlines",x\n\nb,y',
        workbook([["Title"], [], ["file", "label"], ["a", "x"], [], ["b", "y"]]),
    ],
    ids=["csv", "xlsx"],
)
def test_rows_are_numbered_as_in_a_spreadsheet(data):
    assert [row.number for row in table_of(data).rows] == [4, 6]


REFUSED = {
    "no header row": "a.png,benign\n",
    "CSV UTF-8": CLEAN.encode("cp1252"),
    "Columns 2 and 3": "file,class,diagnosis\na.png,x,y",
    "Row 2 .* unclosed quote": 'file,label,note\na.png,x,"never closed\nb.png,y,\n',
    "Several sheets": workbook(CELLS, CELLS),
    "damaged workbook": workbook(CELLS)[:-99],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_table_that_cannot_be_read_says_why(cause):
    with pytest.raises(InvalidInput, match=cause):
        table_of(REFUSED[cause])


@pytest.mark.parametrize("name", ["clean", "xlsx"])
def test_limits(name):
    with pytest.raises(TooLarge, match="COVERSET_MAX_ROWS"):
        table_of(SAVED_AS[name], rows=1)
    with pytest.raises(TooLarge, match="COVERSET_MAX_TABLE_BYTES"):
        table_of(SAVED_AS[name], table_bytes=20)
    assert len(table_of(CLEAN, rows=2).rows) == 2


def test_a_workbook_is_measured_unpacked():
    data = workbook([[f"{number}" + "x" * 30_000] for number in range(10)])
    with pytest.raises(TooLarge, match="COVERSET_MAX_TABLE_BYTES"):
        table_of(data, table_bytes=2 * len(data))
