# Every public name, listed here alone. `fastrel --help` and the page show the analyses in this order.
# ruff: noqa: I001
from fastrel._methods.alpha import AlphaResult as AlphaResult, alpha as alpha
from fastrel._methods.scale.scale import scale as scale
from fastrel._methods.scale.result import ScaleResult as ScaleResult
from fastrel._methods.scale.keyed import KeyedScalesResult as KeyedScalesResult
from fastrel._methods.splits.split_halves import split_halves as split_halves
from fastrel._methods.splits.result import SplitHalvesResult as SplitHalvesResult
from fastrel._methods.best_split.best_split import best_split as best_split
from fastrel._methods.best_split.best_split import BestSplitResult as BestSplitResult
from fastrel._methods.compare import ComparisonResult as ComparisonResult, compare_alphas as compare_alphas
from fastrel._methods.shorten import ShortFormResult as ShortFormResult, shorten as shorten
from fastrel._methods.decisions import DecisionsResult as DecisionsResult, decisions as decisions
from fastrel._methods.score import score as score
from fastrel._methods.plan import PlanResult as PlanResult, plan as plan
from fastrel._methods.plan import prophecy as prophecy
from fastrel._methods.bootstrap import BootstrapResult as BootstrapResult, bootstrap as bootstrap
from fastrel._methods.bootstrap import ItemMoments as ItemMoments

from fastrel._methods.two_scores import correlate as correlate
from fastrel._methods.two_scores import CorrelationResult as CorrelationResult
from fastrel._methods.two_scores import compare_reliabilities as compare_reliabilities
from fastrel._methods.two_scores import DifferenceResult as DifferenceResult

from fastrel._methods.task.task import task as task
from fastrel._methods.task.result import TaskResult as TaskResult
from fastrel._methods.measures import measures as measures
from fastrel._methods.measures import MeasuresResult as MeasuresResult
from fastrel._methods.panel.panel import panel as panel
from fastrel._methods.panel.result import PanelResult as PanelResult

from fastrel._methods.icc import IccResult as IccResult, icc as icc
from fastrel._methods.agreement import AgreementResult as AgreementResult, agreement as agreement
from fastrel._methods.generalizability import generalizability as generalizability
from fastrel._methods.generalizability import GeneralizabilityResult as GeneralizabilityResult
from fastrel._methods.multilevel import MultilevelResult as MultilevelResult, multilevel as multilevel
from fastrel._methods.retest import RetestResult as RetestResult, retest as retest

from fastrel import simulate as simulate
from fastrel.simulate.study import study as study
from fastrel.simulate.study_result import StudyResult as StudyResult

from fastrel._load.read import read as read

from fastrel._paper import run as run

from fastrel._report.report import report as report
from fastrel._report.grouped import GroupedResult as GroupedResult
from fastrel._messages import InputError as InputError, Note as Note, WayOn as WayOn

__version__: str
