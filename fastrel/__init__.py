"""How reliable a score is, and how sure that answer is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastrel._messages import InputError as InputError
from fastrel._version import __version__ as __version__

if TYPE_CHECKING:
    from fastrel import simulate as simulate
    from fastrel._input.files import read as read
    from fastrel._output.grouped import GroupedResult as GroupedResult
    from fastrel._output.report import report as report
    from fastrel._panel.panel import panel as panel
    from fastrel._panel.result import PanelResult as PanelResult
    from fastrel._scale.alpha import alpha as alpha
    from fastrel._scale.alpha_result import AlphaResult as AlphaResult
    from fastrel._scale.compare import ComparisonResult as ComparisonResult
    from fastrel._scale.compare import compare_alphas as compare_alphas
    from fastrel._scale.prophecy import prophecy as prophecy
    from fastrel._scale.scale import scale as scale
    from fastrel._scale.scale_result import ScaleResult as ScaleResult
    from fastrel._splits.best.best_split import best_split as best_split
    from fastrel._splits.best.result import BestSplitResult as BestSplitResult
    from fastrel._splits.split_halves import split_halves as split_halves
    from fastrel._splits.split_halves_result import SplitHalvesResult as SplitHalvesResult
    from fastrel._task.result import TaskResult as TaskResult
    from fastrel._task.task import task as task
    from fastrel.simulate.study import study as study
    from fastrel.simulate.study_result import StudyResult as StudyResult

# Names load on first use, so that `fastrel --help` does not wait for pandas.
_MODULE_OF = {
    "alpha": "_scale.alpha",
    "AlphaResult": "_scale.alpha_result",
    "split_halves": "_splits.split_halves",
    "SplitHalvesResult": "_splits.split_halves_result",
    "best_split": "_splits.best.best_split",
    "BestSplitResult": "_splits.best.result",
    "scale": "_scale.scale",
    "ScaleResult": "_scale.scale_result",
    "compare_alphas": "_scale.compare",
    "ComparisonResult": "_scale.compare",
    "prophecy": "_scale.prophecy",
    "task": "_task.task",
    "TaskResult": "_task.result",
    "panel": "_panel.panel",
    "PanelResult": "_panel.result",
    "study": "simulate.study",
    "StudyResult": "simulate.study_result",
    "GroupedResult": "_output.grouped",
    "report": "_output.report",
    "read": "_input.files",
}

__all__ = ["InputError", "simulate", *_MODULE_OF]


def __getattr__(name: str) -> Any:
    if name == "simulate":
        return import_module("fastrel.simulate")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'fastrel' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"fastrel.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
