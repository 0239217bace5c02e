"""The MkDocs hook that fills reference.md from the docstrings.

It reads the imported objects and not the source, because `@analysis` completes each call's docstring and
signature at import time.
"""

import inspect
import re
import textwrap
from functools import partial

import fastrel as fr
from fastrel._options import ItemOptions
from fastrel._report.result import ItemResult
from fastrel._run import documented_fields

SHARED_OPTIONS = ItemOptions.declared


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "reference.md":
        return markdown
    public = {f"fr.{name}": getattr(fr, name) for name in fr.__all__}
    simulators = {f"fr.simulate.{name}": getattr(fr.simulate, name) for name in sorted(fr.simulate.__all__)}
    chapters = {
        "Calls": {name: each for name, each in public.items() if inspect.isfunction(each)},
        "Results and other classes": {name: each for name, each in public.items() if inspect.isclass(each)},
        "Simulated data": simulators,
    }
    parts = [markdown]
    for title, members in chapters.items():
        parts += [f"## {title}", *(f"### {name}\n\n{_described(each)}" for name, each in members.items())]
    return "\n\n".join(parts)


def _described(member):
    if isinstance(member, partial):
        return f"`fr.simulate.{member.func.__name__}` with `model={member.keywords['model']!r}`."
    summary, *rest = re.split(r"^(\w+)\n-{3,}\n", inspect.getdoc(member), flags=re.MULTILINE)
    sections = dict(zip(rest[::2], rest[1::2], strict=True))
    if inspect.isclass(member) and "Parameters" not in sections:
        return "\n\n".join([_prose(summary), _definitions(documented_fields(member)), *_methods(member)])
    parts = [f"```python\n{_signature(member)}\n```", _prose(summary), _parameters(member, sections)]
    if returned := sections.get("Returns"):
        kind = returned.split()[0]
        parts.append(f"Returns [`fr.{kind}`](#fr{kind.lower()}).")
    if example := sections.get("Examples"):
        parts.append(f"```pycon\n{example.strip()}\n```")
    return "\n\n".join(parts)


def _signature(function):
    """Without types, and with an analysis's many options left to the list below it."""
    options = getattr(function, "options", {})
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name not in options and each.name != "self"
    ]
    if options:
        parameters.append(inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD))
    return textwrap.fill(f"{function.__name__}{inspect.Signature(parameters)}", 80, subsequent_indent="    ")


def _parameters(function, sections):
    """The call's own in full. Those that it shares with other calls are only named."""
    shared = [
        name for name, each in getattr(function, "options", {}).items() if each == SHARED_OPTIONS.get(name)
    ]
    own = _definitions(sections.get("Parameters", ""), without=shared)
    names = ", ".join(f"`{name}`" for name in shared)
    return f"{own}\n\nIt also takes these [shared options](options.md): {names}." if shared else own


def _methods(kind):
    """Those that this class adds to what every result has."""
    for name, member in vars(kind).items():
        function = member.fget if isinstance(member, property) else member
        own = not name.startswith("_") and not hasattr(ItemResult, name)
        if own and inspect.isfunction(function) and function.__doc__:
            term = _signature(function) if function is member else name
            yield _definition(term, inspect.getdoc(function))


def _definitions(section, without=()):
    """A NumPy-style section, in which each term is followed by its indented meaning."""
    entries = re.findall(r"^(\S.*)\n((?: .*\n?)*)", section, re.MULTILINE)
    return "\n\n".join(_definition(*entry) for entry in entries if entry[0].split()[0] not in without)


def _definition(term, meaning):
    return f"`{' '.join(term.split())}`\n:   {_prose(' '.join(meaning.split()))}"


def _prose(text):
    """Outside backticks and indented formulas, a docstring's asterisks and brackets are not markup."""
    return re.sub(
        r"(`[^`]*`|^    .*$)|[*\[]", lambda match: match[1] or f"\\{match[0]}", text, flags=re.MULTILINE
    )
