"""Decide whether a model, prompt or workflow may replace the one in production. Start at `Lab`."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `import evalkit` and `evalkit --help` do not wait for pandas.
_NAMES = {
    "analysis.comparison": "Comparison NotPromotable compare",
    "analysis.meta": "MetaEvaluation meta_evaluate",
    "analysis.planning": "cases_needed smallest_margin",
    "analysis.production": "Production",
    "candidates.base": "Output",
    "candidates.candidate": "Candidate",
    "candidates.committee": "Committee",
    "candidates.recorded": "Recorded",
    "candidates.workflow": "Step Workflow",
    "core.case": "Case",
    "core.errors": "EvalkitError InputError NotFound PromotionRefused ReadOnlyLab RunRefused",
    "core.grade": "Grade",
    "graders.checks": "Glossary LengthRatio Numbers Placeholders Tags Translated",
    "graders.custom": "Custom",
    "graders.forms": "All",
    "graders.judge": "Judge",
    "graders.metrics": "Bleu ChrF Ter",
    "graders.mqm": "Mqm",
    "graders.pairwise": "Pairwise",
    "graders.rules": "Rules",
    "graders.schema": "JsonSchema",
    "graders.text": "Contains Exact Numeric Regex",
    "lab": "Lab",
    "models.prices": "Price",
    "readers.results": "read_results",
    "runs.answers": "Answers",
    "runs.arms": "RulesRun",
    "runs.asking": "Validation",
    "runs.dataset": "Dataset bundled",
    "runs.estimate": "Estimate",
    "runs.gold": "GoldSet",
    "runs.labels": "Sample",
    "runs.race": "RaceRun",
    "runs.run": "Run",
    "views.export": "export",
    "widgets.labelling": "labeller",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = sorted(_MODULES)


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'evalkit' has no attribute {name!r}")
    return getattr(import_module(f"evalkit.{_MODULES[name]}"), name)
