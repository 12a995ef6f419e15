"""CSV, TSV and XLSX tables, as rows of text."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice

from coverset.errors import CoversetError, InvalidInput, MissingHeader
from coverset.images.files import File
from coverset.images.limits import DEFAULT_LIMITS, Limits
from coverset.images.names import name_key

_ROWS_ABOVE_HEADER = 50
_SAMPLE_CHARACTERS = 100_000
_LAST_EXCEL_ROW = 2**20
# An empty cell costs next to nothing in a file, but does in memory.
_BYTES_A_CELL = 4


@dataclass(frozen=True, slots=True)
class Row:
    """A row that isn't empty. `number` is the one that a spreadsheet shows, and the cells are stripped."""

    number: int
    cells: tuple[str, ...]
    sheet: int | None = None

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    """A header, the column of each field found in it, and the rows below it."""

    header: Row
    columns: dict[str, int]
    rows: list[Row]

    def value(self, row: Row, field: str) -> str:
        """Return a row's text for a field: empty if the table has no such column."""
        return row.cell(self.columns[field]) if field in self.columns else ""


def read_table(file: File, limits: Limits = DEFAULT_LIMITS) -> list[Row]:
    """Read every row that isn't empty, titles and header included. Nothing is turned into a number."""
    limits.check("table_bytes", file.size)
    data = file.read()
    rows: list[Row] = []
    for row in _workbook_rows(data, limits) if data.startswith(b"PK\x03\x04") else _text_rows(data, limits):
        if any(row.cells):
            limits.check("rows", len(rows))  # The header is free.
            rows.append(row)
    return rows


def find_header(rows: Sequence[Row], synonyms: Mapping[str, Sequence[str]], required: Collection[str]) -> Table:
    """Find the first row that names every `required` field, by the field's own name or one of its `synonyms`.

    Case, spacing and punctuation don't matter. Of several columns, `patient` beats `patient_id`, which beats `case`.
    """
    keys = {field: {_column_key(name) for name in (field, *names)} for field, names in synonyms.items()}
    sheets: dict[int | None, list[Row]] = {}
    for row in rows:
        sheets.setdefault(row.sheet, []).append(row)
    tables = []
    for sheet in sheets.values():
        for position, header in enumerate(sheet[:_ROWS_ABOVE_HEADER]):
            names = [_column_key(cell) for cell in header.cells]
            if all(keys[field].intersection(names) for field in required):
                columns = {
                    field: _column(field, keys[field], names) for field in keys if keys[field].intersection(names)
                }
                body = [row for row in sheet[position + 1 :] if row.cells != header.cells]
                tables.append(Table(header, columns, body))
                break
    if not tables:
        wanted = " and ".join(f"'{field}'" for field in required)
        raise MissingHeader(f"The table has no header row that names {wanted}. Add one, or rename the columns.")
    if len(tables) > 1:
        raise InvalidInput("Several sheets of the workbook hold such a table. Keep one, or join them.")
    return tables[0]


def _column_key(name: str) -> str:
    return re.sub(r"\W", "", name_key(name))


def _column(field: str, keys: Collection[str], names: Sequence[str]) -> int:
    columns = [column for column, name in enumerate(names) if name in keys]
    own = _column_key(field)
    related = [column for column in columns if names[column].startswith(own)]
    best = [column for column in related if names[column] == own] or related or columns
    if len(best) > 1:
        numbers = " and ".join(str(column + 1) for column in best[:5])
        raise InvalidInput(f"Columns {numbers} of the table could each be '{field}'. Give just one of them that name.")
    return best[0]


def _text_rows(data: bytes, limits: Limits) -> Iterator[Row]:
    try:
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeError:
        raise InvalidInput("The table is neither UTF-8 text nor XLSX. Save it as 'CSV UTF-8' or as XLSX.") from None
    delimiter = max("\t;,|", key=partial(_regularity, text[:_SAMPLE_CHARACTERS]))
    limits.check("table_bytes", _BYTES_A_CELL * text.count(delimiter))
    number = 0
    cells: list[str] = []
    try:
        # An unclosed quote swallows all that follows, even the empty line that is added here to find out.
        for number, cells in enumerate(_split(f"{text}\r\n\r\n", delimiter), start=1):
            yield Row(number, tuple(cell.strip() for cell in cells))
    except csv.Error:
        raise _unclosed_quote(number + 1) from None
    if cells:
        raise _unclosed_quote(number)


def _unclosed_quote(row: int) -> InvalidInput:
    return InvalidInput(f"Row {row} of the table is not valid CSV. Look for an unclosed quote.")


def _split(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _regularity(text: str, delimiter: str) -> float:
    """Return the share of rows that a delimiter splits alike. csv.Sniffer is misled by titles and decimal commas."""
    widths = Counter(len(cells) for cells in _split(text, delimiter) if cells)
    return max((count / widths.total() for width, count in widths.items() if width > 1), default=0)


def _workbook_rows(data: bytes, limits: Limits) -> Iterator[Row]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            limits.check("table_bytes", sum(member.file_size for member in archive.infolist()))
        cells_read = 0
        with closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as workbook:
            for index, sheet in enumerate(workbook.worksheets):
                sheet.reset_dimensions()  # Some writers state them wrongly.
                for number, values in enumerate(islice(sheet.values, _LAST_EXCEL_ROW), start=1):
                    cells_read += len(values)
                    limits.check("table_bytes", _BYTES_A_CELL * cells_read)
                    yield Row(number, tuple(map(_cell_text, values)), index)
    except CoversetError:
        raise
    except Exception:
        raise InvalidInput("The table is a damaged workbook, or not XLSX. Save it as XLSX or 'CSV UTF-8'.") from None


def _cell_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()
