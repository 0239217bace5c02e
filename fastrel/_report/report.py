"""`fastrel.report`, and its HTML, Markdown and LaTeX. All text reaches a template through its escape."""

import hashlib
import os
import re
from base64 import b64encode
from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path

from fastrel._messages import InputError, option
from fastrel._report.document import Element, elements_of
from fastrel._report.files import DOCUMENT_SUFFIXES, PAGE_SUFFIXES, check_outputs, write_whole
from fastrel._report.result import Result
from fastrel._report.view import italic_pieces, printable, render_template

TITLE = "Reliability report"
_SEAL = {".md": "<!-- Written by fastrel; checksum {} -->\n", ".tex": "% Written by fastrel; checksum {}\n"}
_LATEX = {
    **{character: "\\" + character for character in "#$%&_{}"},
    **{character: "{" + character + "}" for character in "[]*"},  # any of them could continue a line break
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "`": r"\textasciigrave{}",
    '"': r"\textquotedbl{}",
    "\N{GREEK SMALL LETTER ALPHA}": r"$\alpha$",
    "β": r"$\beta$",
    "ω": r"$\omega$",
    "λ": r"$\lambda$",
    "κ": r"$\kappa$",
}
# What Markdown, or its GitHub and Pandoc dialects, would read as markup: anywhere, or at a line's start.
_MARKDOWN = re.compile(
    r"[\\`*_<>|~^$@&#{}]|\[(?![-.\d]+, [-.\d]+\](?![(:]))|:(?=//)|^[-+=:]|(?:(?<=^\d)|(?<=^\d\d))[.)](?= )"
)


def report(
    *results: Result, path: str | PathLike[str] | None = None, title: str = TITLE, details: bool = False
) -> str | None:
    """A report on any results, in APA style: a web page, or a Word, LaTeX or Markdown document.

    Each result gets its tables, notes, figure and a paragraph for a methods section. Several scales or groups
    get one table and one paragraph together. The references, version, seed and calls come last.

    Parameters
    ----------
    *results
        What fastrel's analyses returned.
    path
        The file to write, whole or not at all. Its suffix sets the format: .html, .docx, .tex or .md. The
        last two have their figures in files beside them. A document is replaced only if fastrel wrote it and
        nobody has edited it. Without a path, the web page is returned as a string.
    title
        The report's heading.
    details
        Add each scale's and group's own tables and figures.

    Examples
    --------
    >>> import fastrel as fr
    >>> result = fr.alpha([[1, 2, 1], [2, 2, 3], [3, 4, 3], [4, 3, 4], [5, 5, 4]])
    >>> "was .92, 95% CI" in fr.report(result)
    True
    """
    if not results or not all(isinstance(result, Result) for result in results):
        raise InputError("Pass one or more results, and the file by name: fr.report(result, path='a.html').")
    if path is None:
        return _page(elements_of(results, details=details), title)
    # A result need not know which file it came from, so no file that could be data is replaced.
    target = _target(path)
    if _has_contents(target) and target.suffix.lower() not in PAGE_SUFFIXES + DOCUMENT_SUFFIXES:
        raise InputError(
            f"{option('path', fspath(path))} would overwrite a file that is not a page. "
            "Choose a name that ends in .html."
        )
    check_outputs({"path": path})
    write_report(results, path, title, details=details, option_name="path")
    return None


def write_report(
    results: Sequence[Result],
    path: str | PathLike[str],
    title: str = TITLE,
    command: str = "",
    details: bool = False,
    option_name: str = "report",
) -> None:
    """`command` is the command line that made the results, if one did."""
    suffix, elements = Path(path).suffix.lower(), elements_of(results, command, details)
    if suffix == ".docx":
        from fastrel._report.word import word_bytes

        contents = word_bytes(elements, title)
    else:
        contents = (_markup(elements, title, suffix) if suffix in _SEAL else _page(elements, title)).encode()
    protect_manuscript(path, option_name)  # as late as can be, since it may be open in an editor
    for png in (each.png for each in elements if each.png and suffix in _SEAL):
        write_whole(_target(path).with_name(_file_of(png)), png)
    write_whole(path, contents)


def protect_manuscript(path: str | PathLike[str], option_name: str) -> None:
    """Refuse to replace a document that fastrel did not write, or that has been edited since."""
    target = _target(path)
    named = (target.suffix.lower(), Path(path).suffix.lower())  # which differ if the path is a link
    suffix = next((each for each in named if each in DOCUMENT_SUFFIXES), None)
    if suffix and _has_contents(target) and not _is_unedited(target.read_bytes(), suffix):
        raise InputError(
            f"{option(option_name, fspath(path))} would replace a document that fastrel did not write, or "
            "that has been edited since. Choose another file name, or delete that file first."
        )


def _target(path: str | PathLike[str]) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _has_contents(path: Path) -> bool:
    return os.path.isfile(path) and path.stat().st_size > 0


def _page(elements: Sequence[Element], title: str) -> str:
    writers = {"b64encode": b64encode, "pieces_of": italic_pieces}
    return render_template("report.html", title=title, elements=elements, **writers)


def _markup(elements: Sequence[Element], title: str, suffix: str) -> str:
    """Markdown or LaTeX, by the `suffix`."""
    escape, italics = (_latex, r"\textit{{{}}}") if suffix == ".tex" else (_markdown, "*{}*")

    def prose(text: str) -> str:
        return "".join(
            italics.format(escape(piece)) if italic else escape(piece)
            for piece, italic in italic_pieces(text)
        )

    tables = [each.table for each in elements if each.table]
    cells = [cell for table in tables for row in (table.header, *table.rows) for cell in row]
    everything = "".join([title, *(each.text for each in elements), *cells])
    letters = {letter: ord(letter) for letter in sorted(set(_latex(everything))) if not letter.isascii()}
    writers = {"text": escape, "prose": prose, "verbatim": printable, "file_of": _file_of}
    text = render_template(f"report{suffix}", title=title, elements=elements, letters=letters, **writers)
    return text + _seal(text, suffix)


def _file_of(png: bytes) -> str:
    """A figure is named for its contents, so as to replace no other."""
    return f"fastrel-{hashlib.sha256(png).hexdigest()[:12]}.png"


def _is_unedited(contents: bytes, suffix: str) -> bool:
    """Whether fastrel wrote this document, and nothing but its line endings has changed since."""
    if suffix == ".docx":
        from fastrel._report.word import is_unedited

        return is_unedited(contents)
    *body, last = contents.decode(errors="replace").replace("\r\n", "\n").splitlines(keepends=True) or [""]
    return last == _seal("".join(body), suffix)


def _seal(text: str, suffix: str) -> str:
    return _SEAL[suffix].format(hashlib.sha256(text.encode()).hexdigest()[:32])


def _latex(text: str) -> str:
    """Doubled hyphens, commas, quotes and angles would be joined into one sign."""
    return re.sub(r"([-,'<>])(?=\1)", r"\1{}", printable(text).translate(str.maketrans(_LATEX)))


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))
