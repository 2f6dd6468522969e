"""What a comparison will be able to settle, worked out before paying for it."""

from dataclasses import replace
from math import inf, isfinite
from typing import Protocol, runtime_checkable

import pandas as pd

from evalkit.comparison import Findings, findings_of
from evalkit.comparison.options import Options, check_count, check_levels, check_margin, check_range
from evalkit.core.errors import InputError
from evalkit.core.rounding import contrasted
from evalkit.core.spec import takes_known_options
from evalkit.stats.difference import tail_of
from evalkit.stats.means import Range
from evalkit.stats.power import Pilot, assumed


@runtime_checkable
class Compared(Protocol):
    """A `Comparison`, as far as planning needs it."""

    findings: Findings


@takes_known_options
def cases_needed(
    pilot: Compared | pd.DataFrame | None = None,
    *,
    margin: float | None = None,
    power: float = 0.8,
    baseline: str | None = None,
    candidate: str | None = None,
    delta: float | None = None,
    disagreement: float | None = None,
    sd: float | None = None,
    score_range: Range | None = None,
    challengers: int | None = None,
    confidence: float | None = None,
) -> int:
    """The number of cases with which a candidate clears `margin`, with the chance `power`.

    Args:
        pilot: A comparison or a table of results, which shows how much scores differ.
        margin: As in `compare`. By default the pilot's, or 0.
        power: The chance of clearing the margin.
        baseline: The pilot's baseline, which a table of results needs.
        candidate: The challenger to plan for, if the pilot has several.
        delta: The true difference. By default the pilot's, or 0.
        disagreement: Without a pilot, the share of cases on which pass/fail scores differ; 0.2 by default.
        sd: Without a pilot, the standard deviation of graded differences.
        score_range: The lowest and highest possible score. By default the pilot's, or 0 to 1.
        challengers: How many the planned comparison has. By default as many as the pilot, or 1.
        confidence: That of the planned comparison. By default the pilot's, or 0.95.

    Example:
        ek.cases_needed(margin=-0.02, disagreement=0.1)
    """
    found = _findings(pilot, baseline, score_range)
    if margin is None:
        margin = found.options.margin if found else 0.0
    check_levels(margin=margin, power=power)
    expected = _expected(found, candidate, delta, disagreement, sd, score_range)
    check_margin(margin, (0, expected.difference.bounds[1]))
    needed = expected.cases_needed(margin, _tail(found, challengers, confidence), power)
    if needed == inf:
        difference, _ = contrasted(expected.difference.delta, margin)
        raise InputError(
            f"No number of cases shows a difference of {difference} to be above a margin of "
            f"{margin:g}. Lower the margin, or give the difference that you expect as delta=."
        )
    return max(int(needed), found.options.min_cases if found else Options.min_cases)


@takes_known_options
def smallest_margin(
    pilot: Compared | pd.DataFrame | None = None,
    *,
    cases: int,
    power: float = 0.8,
    baseline: str | None = None,
    candidate: str | None = None,
    delta: float | None = None,
    disagreement: float | None = None,
    sd: float | None = None,
    score_range: Range | None = None,
    challengers: int | None = None,
    confidence: float | None = None,
) -> float:
    """The strictest margin that a number of cases clears, with the chance `power`.

    Args:
        pilot: A comparison or a table of results, which shows how much scores differ.
        cases: How many the planned comparison has.
        power: The chance of clearing the margin.
        baseline: The pilot's baseline, which a table of results needs.
        candidate: The challenger to plan for, if the pilot has several.
        delta: The true difference. By default the pilot's, or 0.
        disagreement: Without a pilot, the share of cases on which pass/fail scores differ; 0.2 by default.
        sd: Without a pilot, the standard deviation of graded differences.
        score_range: The lowest and highest possible score. By default the pilot's, or 0 to 1.
        challengers: How many the planned comparison has. By default as many as the pilot, or 1.
        confidence: That of the planned comparison. By default the pilot's, or 0.95.

    Example:
        ek.smallest_margin(cases=500, disagreement=0.1)
    """
    check_levels(power=power)
    check_count("cases", cases)
    found = _findings(pilot, baseline, score_range)
    expected = _expected(found, candidate, delta, disagreement, sd, score_range)
    return expected.margin_settled(cases, _tail(found, challengers, confidence), power)


def _findings(pilot: Compared | pd.DataFrame | None, baseline: str | None, scale: Range | None) -> Findings | None:
    check_range(scale)
    if pilot is None:
        return None
    if isinstance(pilot, Compared):
        found, asked = pilot.findings, pilot.findings.options
        if baseline is None and scale is None:
            return found
        baseline = asked.baseline if baseline is None else baseline
        asked = replace(asked, baseline=baseline, score_range=scale or asked.score_range)
        return findings_of(found.results.frame, asked, found.context)
    if baseline is None:
        raise InputError("To plan from a table of results, name its baseline with baseline=.")
    return findings_of(pilot, Options(baseline=baseline, score_range=scale))


def _expected(
    found: Findings | None,
    candidate: str | None,
    delta: float | None,
    disagreement: float | None,
    sd: float | None,
    score_range: Range | None,
) -> Pilot:
    if found is None:
        low, high = score_range or (0, 1)
        if not isfinite(high - low):
            raise InputError(f"score_range={score_range!r} must have two finite ends to plan without a pilot.")
        return assumed(delta=delta or 0.0, disagreement=disagreement, sd=sd, span=high - low)
    if disagreement is not None or sd is not None:
        raise InputError("A pilot already shows how much scores differ. Leave out disagreement= and sd=.")
    names = list(found.challengers)
    if candidate is None and len(names) > 1:
        raise InputError(f"Say which challenger to plan for, with candidate=: {', '.join(map(repr, names))}.")
    seen = found.of(names[0] if candidate is None else candidate).pairing.pilot
    if seen.difference.units <= 1:
        raise InputError(f"The pilot has {seen.cases} paired cases, which is too few to plan from. Run more.")
    return seen if delta is None else seen.expecting(delta)


def _tail(found: Findings | None, challengers: int | None, confidence: float | None) -> float:
    if challengers is None:
        challengers = len(found.challengers) if found else 1
    confidence = confidence or (found.options.confidence if found else Options.confidence)
    check_count("challengers", challengers)
    check_levels(confidence=confidence)
    return tail_of(confidence, challengers)
