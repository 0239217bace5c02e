"""How reliable a score is, and how sure that answer is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastrel._messages import InputError as InputError
from fastrel._messages import Note as Note
from fastrel._messages import WayOn as WayOn
from fastrel._version import __version__ as __version__

if TYPE_CHECKING:
    from fastrel import simulate as simulate
    from fastrel._methods.agreement import AgreementResult as AgreementResult
    from fastrel._methods.agreement import agreement as agreement
    from fastrel._methods.alpha import AlphaResult as AlphaResult
    from fastrel._methods.alpha import alpha as alpha
    from fastrel._methods.best_split.best_split import best_split as best_split
    from fastrel._methods.best_split.result import BestSplitResult as BestSplitResult
    from fastrel._methods.bootstrap import BootstrapResult as BootstrapResult
    from fastrel._methods.bootstrap import ItemMoments as ItemMoments
    from fastrel._methods.bootstrap import bootstrap as bootstrap
    from fastrel._methods.compare import ComparisonResult as ComparisonResult
    from fastrel._methods.compare import compare_alphas as compare_alphas
    from fastrel._methods.icc import IccResult as IccResult
    from fastrel._methods.icc import icc as icc
    from fastrel._methods.multilevel import MultilevelResult as MultilevelResult
    from fastrel._methods.multilevel import multilevel as multilevel
    from fastrel._methods.panel.panel import panel as panel
    from fastrel._methods.panel.result import PanelResult as PanelResult
    from fastrel._methods.plan import PlanResult as PlanResult
    from fastrel._methods.plan import plan as plan
    from fastrel._methods.prophecy import prophecy as prophecy
    from fastrel._methods.retest import RetestResult as RetestResult
    from fastrel._methods.retest import retest as retest
    from fastrel._methods.scale.keyed import KeyedScalesResult as KeyedScalesResult
    from fastrel._methods.scale.result import ScaleResult as ScaleResult
    from fastrel._methods.scale.scale import scale as scale
    from fastrel._methods.score import score as score
    from fastrel._methods.shorten.shorten import ShortFormResult as ShortFormResult
    from fastrel._methods.shorten.shorten import shorten as shorten
    from fastrel._methods.splits.result import SplitHalvesResult as SplitHalvesResult
    from fastrel._methods.splits.split_halves import split_halves as split_halves
    from fastrel._methods.task.result import TaskResult as TaskResult
    from fastrel._methods.task.task import task as task
    from fastrel._methods.two_scores.compare import DifferenceResult as DifferenceResult
    from fastrel._methods.two_scores.compare import compare_reliabilities as compare_reliabilities
    from fastrel._methods.two_scores.correlate import CorrelationResult as CorrelationResult
    from fastrel._methods.two_scores.correlate import correlate as correlate
    from fastrel._report.grouped import GroupedResult as GroupedResult
    from fastrel._report.report import report as report
    from fastrel._table.read import read as read
    from fastrel.simulate.study import study as study
    from fastrel.simulate.study_result import StudyResult as StudyResult

# Names load on first use, so that `fastrel --help` does not wait for pandas.
_MODULE_OF = {
    "alpha": "_methods.alpha",
    "AlphaResult": "_methods.alpha",
    "split_halves": "_methods.splits.split_halves",
    "SplitHalvesResult": "_methods.splits.result",
    "best_split": "_methods.best_split.best_split",
    "BestSplitResult": "_methods.best_split.result",
    "scale": "_methods.scale.scale",
    "KeyedScalesResult": "_methods.scale.keyed",
    "ScaleResult": "_methods.scale.result",
    "compare_alphas": "_methods.compare",
    "ComparisonResult": "_methods.compare",
    "correlate": "_methods.two_scores.correlate",
    "CorrelationResult": "_methods.two_scores.correlate",
    "compare_reliabilities": "_methods.two_scores.compare",
    "DifferenceResult": "_methods.two_scores.compare",
    "prophecy": "_methods.prophecy",
    "task": "_methods.task.task",
    "TaskResult": "_methods.task.result",
    "panel": "_methods.panel.panel",
    "PanelResult": "_methods.panel.result",
    "icc": "_methods.icc",
    "IccResult": "_methods.icc",
    "agreement": "_methods.agreement",
    "AgreementResult": "_methods.agreement",
    "multilevel": "_methods.multilevel",
    "MultilevelResult": "_methods.multilevel",
    "retest": "_methods.retest",
    "RetestResult": "_methods.retest",
    "bootstrap": "_methods.bootstrap",
    "BootstrapResult": "_methods.bootstrap",
    "ItemMoments": "_methods.bootstrap",
    "plan": "_methods.plan",
    "PlanResult": "_methods.plan",
    "score": "_methods.score",
    "shorten": "_methods.shorten.shorten",
    "ShortFormResult": "_methods.shorten.shorten",
    "study": "simulate.study",
    "StudyResult": "simulate.study_result",
    "GroupedResult": "_report.grouped",
    "report": "_report.report",
    "read": "_table.read",
}

__all__ = ["InputError", "Note", "WayOn", "simulate", *_MODULE_OF]


def __getattr__(name: str) -> Any:
    if name == "simulate":
        return import_module("fastrel.simulate")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'fastrel' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"fastrel.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
