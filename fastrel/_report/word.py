"""A report as a Word document, with tables ruled as APA asks."""

import hashlib
import io
import zipfile
from collections.abc import Sequence
from typing import Any

import docx
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt, RGBColor

from fastrel._report.document import Element
from fastrel._report.view import Table, italic_pieces, printable

_PAGE_INCHES, _MOST_ROWS_UNBROKEN = 6.5, 25
_POINTS = {"Normal": 11, "Title": 18, "Heading 1": 13, "Heading 2": 12, "Heading 3": 11}
_PROPERTIES = "docProps/core.xml"


def word_bytes(elements: Sequence[Element], title: str) -> bytes:
    document = _blank()
    document.add_heading(printable(title), 0)
    for each in elements:
        text = printable(each.text)
        if each.kind == "heading":
            document.add_heading(text, each.level)
        elif each.table:
            _caption(document, f"Table {each.level}", text)
            _table(document, each.table)
        elif each.png:
            _caption(document, f"Figure {each.level}", text)
            shape = document.add_picture(io.BytesIO(each.png), width=Inches(6))
            if shape.height > Inches(8):
                shape.width, shape.height = int(shape.width * Inches(8) / shape.height), Inches(8)
        else:
            _paragraph(document.add_paragraph(), each.kind, text)
    document.core_properties.identifier = _digest(_saved(document))
    return _saved(document)


def is_unedited(contents: bytes) -> bool:
    """Whether fastrel wrote this document, and nothing in it has changed since."""
    try:
        return _digest(contents).encode() in zipfile.ZipFile(io.BytesIO(contents)).read(_PROPERTIES)
    except (zipfile.BadZipFile, KeyError):
        return False


def _digest(contents: bytes) -> str:
    """Of every part but the properties, which hold it."""
    with zipfile.ZipFile(io.BytesIO(contents)) as archive:
        parts = [each for each in archive.infolist() if each.filename != _PROPERTIES]
    checksums = sorted((each.filename, each.file_size, each.CRC) for each in parts)
    return "fastrel-" + hashlib.sha256(repr(checksums).encode()).hexdigest()


def _saved(document: Any) -> bytes:
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def _blank() -> Any:
    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    page = document.sections[0]
    page.left_margin = page.right_margin = Inches(1)
    for name, size in _POINTS.items():
        style = document.styles[name]
        style.element.get_or_add_rPr().remove_all("w:rFonts")  # a theme's font would win over a named one
        style.font.name, style.font.size = "Times New Roman", Pt(size)
        style.font.color.rgb = RGBColor(0, 0, 0)
    return document


def _paragraph(paragraph: Any, kind: str, text: str) -> None:
    if kind == "code":
        font = paragraph.add_run(text).font
        font.name, font.size = "Courier New", Pt(9)
        return
    if kind in ("note", "warning"):
        lead = paragraph.add_run(f"{kind.capitalize()}. ")
        lead.italic, lead.bold = kind == "note", kind == "warning"
    if kind == "reference":
        paragraph.paragraph_format.left_indent = Inches(0.5)
        paragraph.paragraph_format.first_line_indent = Inches(-0.5)
    for piece, italic in italic_pieces(text):
        paragraph.add_run(piece).italic = italic


def _caption(document: Any, number: str, text: str) -> None:
    paragraph = document.add_paragraph()
    paragraph.paragraph_format.keep_with_next, paragraph.paragraph_format.space_before = True, Pt(12)
    paragraph.add_run(number).bold = True
    if text:
        paragraph.add_run(f"\n{text}").italic = True


def _table(document: Any, table: Table) -> None:
    rows, widths = [table.header, *table.rows], table.widths()
    inches_per_letter = min(0.08, _PAGE_INCHES / sum(widths))
    made = document.add_table(0, len(widths))
    made.autofit = False
    for column, width in zip(made.columns, widths, strict=True):
        column.width = Inches(width * inches_per_letter)
    for number, texts in enumerate(rows):
        row = made.add_row()
        if not number:
            row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
        for at, (cell, text) in enumerate(zip(row.cells, texts, strict=True)):
            paragraph = cell.paragraphs[0]
            paragraph.alignment = (
                WD_ALIGN_PARAGRAPH.LEFT if at in table.text_columns else WD_ALIGN_PARAGRAPH.RIGHT
            )
            paragraph.paragraph_format.keep_with_next = number + 1 < len(rows) <= _MOST_ROWS_UNBROKEN
            paragraph.paragraph_format.space_after = paragraph.paragraph_format.space_before = Pt(2)
            for piece, italic in italic_pieces(printable(text)) if not number else [(printable(text), False)]:
                run = paragraph.add_run(piece)
                run.italic, run.font.size = italic, Pt(round(max(6, 118 * inches_per_letter)))
            _rule(cell, ["top"] * (number == 0) + ["bottom"] * (number in (0, len(rows) - 1)))
    document.add_paragraph()


def _rule(cell: Any, sides: list[str]) -> None:
    if sides:
        borders = OxmlElement("w:tcBorders")
        borders.extend(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): "6"}) for side in sides)
        cell._tc.get_or_add_tcPr().append(borders)
