"""How reliable a score is, and how sure that answer is."""

from fastrel import _registry
from fastrel._version import __version__ as __version__

# The names are listed in __init__.pyi. They load on first use, so that `fastrel --help` is quick.
__all__ = list(_registry.MODULE_OF)


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'fastrel' has no attribute {name!r}")
    globals()[name] = _registry.load(name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
