"""Excel and OpenDocument workbooks: which sheet holds the data, and its cells."""

from collections import Counter
from contextlib import suppress
from typing import IO, Any, NamedTuple

from fastrel._messages import NO_VALUE, Note, WayOn, count, listing
from fastrel._read.cells import MISSING, fold, is_numeral
from fastrel._read.contents import EVERY_SHEET, SHEET_COLUMN, Contents, EmptyFile, Store, Unreadable
from fastrel._read.layout import find_layout, first_rows
from fastrel._read.text_cells import cell_text, grid_contents


class _Sheet(NamedTuple):
    rows: list[list[Any]]
    merged: list[tuple[range, int]]  # the rows and the first column of each merged cell
    visible: bool

    @property
    def top(self) -> list[list[str]]:
        return list(first_rows(list(map(cell_text, row)) for row in self.rows))


def read_workbook(file: IO[bytes], sheet: str | int | None, store: Store) -> list[Contents]:
    """The named sheet, or the only one that holds data, or every one that does."""
    sheets = _read_sheets(file, None if sheet == EVERY_SHEET else sheet)
    filled = {name: each for name, each in sheets.items() if any(map(any, each.rows))}
    if not filled:
        subject = f"sheet {next(iter(sheets))!r}" if sheet is not None and len(sheets) == 1 else "it"
        raise EmptyFile(f"{subject} is empty")
    names = _data_sheets(filled)
    if sheet == EVERY_SHEET:  # a rater's sheet may be too short to pass for data by itself
        columns = _names_in(filled[names[0]])
        names = [
            name
            for name, each in filled.items()
            if _names_in(each) and (name in names or (each.visible and _names_in(each) == columns))
        ] or names
    elif len(names) > 1:
        raise several_parts(names, "sheet")
    tables = [_sheet_contents(filled.pop(name), store) for name in names]
    if filled:
        noun = "sheets" if len(names) > 1 else "sheet"
        text = f"Read {noun} {listing(map(repr, names))}, and not {listing(map(repr, filled))}."
        tables[0].notes.insert(0, Note("chosen-sheet", text, WayOn("For another, pass", sheet=NO_VALUE)))
    if sheet != EVERY_SHEET:
        return tables
    return [table._replace(labels={SHEET_COLUMN: name}) for name, table in zip(names, tables, strict=True)]


def several_parts(names: list[str], noun: str) -> Unreadable:
    return Unreadable(
        f"it has data in {count(len(names), noun)}: {listing(map(repr, names))}",
        WayOn("Choose one, as in", sheet=names[0]),
        WayOn("To stack them, with their names in a column 'sheet', pass", sheet=EVERY_SHEET),
    )


def _sheet_contents(sheet: _Sheet, store: Store) -> Contents:
    layout = find_layout(sheet.top)
    for spanned, column in sheet.merged:  # a merged cell stands for every row that it spans
        for at in spanned if spanned.start >= layout.first_row else ():
            sheet.rows[at][column] = sheet.rows[spanned.start][column]
    return grid_contents(zip(*sheet.rows[layout.first_row :], strict=True), layout, store)


def _read_sheets(file: IO[bytes], wanted: str | int | None) -> dict[str, _Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(file)
        visible = {each.name: each.visible == SheetVisibleEnum.Visible for each in book.sheets_metadata}
        names = book.sheet_names if wanted is None else [part_called(book.sheet_names, wanted)]
        return {name: _Sheet(*_cells(book, name), visible[name]) for name in names}
    except CalamineError as error:
        raise Unreadable(
            f"it is a damaged or password-protected workbook, or an archive to unpack first ({error})"
        ) from None


def _cells(book: Any, name: str) -> tuple[list[list[Any]], list[tuple[range, int]]]:
    """A failed formula is kept, and its text is what the sheet shows, such as #DIV/0!."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # in OpenDocument
        sheet, ranges = book.get_sheet_by_name(name, load_merged_cells=False), []
    rows = sheet.to_python(preserve_errors=True)
    top, left = sheet.start or (0, 0)
    merged = [
        (range(first - top, min(last - top + 1, len(rows))), column - left)
        for (first, column), (last, _) in ranges
        if first >= top and 0 <= column - left < sheet.width
    ]
    return rows, merged


def part_called(names: list[str], wanted: str | int, noun: str = "sheet") -> str:
    """By name, else by position from 0, as in pandas."""
    for name in names:
        if fold(name) == fold(wanted) and isinstance(wanted, str):
            return name
    if str(wanted).isdecimal() and int(wanted) < len(names):
        return names[int(wanted)]
    raise Unreadable(f"it has no {noun} {wanted!r}, only {listing(map(repr, names))} (or count them from 0)")


def _data_sheets(sheets: dict[str, _Sheet]) -> list[str]:
    """Those that hold data: not a cover, prose, a codebook or a hidden sheet, if there is a choice."""
    names = list(sheets)
    for holds_data in (
        lambda name: len(sheets[name].rows) > 3 and len(sheets[name].rows[0]) > 1,
        lambda name: not _is_prose(sheets[name]),
        lambda name: not any(_describes(sheets[name], sheets[other]) for other in sheets if other != name),
        lambda name: sheets[name].visible,
    ):
        if len(names) > 1:
            names = list(filter(holds_data, names)) or names
    return names


def _is_prose(sheet: _Sheet) -> bool:
    """Whether fewer than two of its columns hold mostly numbers or recurring labels."""
    n_data = 0
    for column in zip(*sheet.top, strict=True):
        times = Counter(text for text in map(fold, column) if text not in MISSING)
        n_data += 2 * sum(n for text, n in times.items() if n > 1 or is_numeral(text)) > times.total()
    return n_data < 2


def _describes(sheet: _Sheet, other: _Sheet) -> bool:
    """Whether one of its columns lists most of the other sheet's column names, as a codebook does."""
    names = {name for name in _names_in(other) if not is_numeral(name)}
    listed = (names.intersection(map(fold, column)) for column in zip(*sheet.rows, strict=True))
    return len(sheet.rows) < 20 * len(names) and any(2 * len(each) > max(len(names), 2) for each in listed)


def _names_in(sheet: _Sheet) -> set[str]:
    """The folded names of its columns; none if it has no rows of data."""
    with suppress(EmptyFile):
        return set(map(fold, find_layout(sheet.top).names)) - {""}
    return set()
