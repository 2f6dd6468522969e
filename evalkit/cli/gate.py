"""A comparison as CI takes it: an exit code, a Markdown summary and JUnit XML."""

import os
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from evalkit.cli.terminal import BY_STATUS, Exit, Outcome, described, printable, say
from evalkit.core.errors import InputError
lazy from evalkit.api.comparison import Comparison
lazy from evalkit.comparison.explanation import rounding_of
lazy from evalkit.comparison.verdict import Verdict
lazy from evalkit.core.files import write_file

# What CommonMark and GitHub read as markup, mathematics, emoji or a link within a line.
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$#:@]|(?<=www)\.", re.IGNORECASE)


@dataclass(frozen=True)
class GateOptions:
    """Whether the verdicts set the exit code, and which files to write."""

    gate: bool = False
    markdown: str | None = None
    junit: str | None = None
    report: str | None = None

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> GateOptions:
        """Leaves only the comparison's own options behind."""
        if "gate" in options and "margin" not in options:
            raise InputError("--gate needs --margin: -0.02 allows a loss of two points in 100, and 0 asks for a win.")
        return cls(**{field.name: options.pop(field.name) for field in fields(cls) if field.name in options})

    def apply(self, comparison: Comparison) -> Outcome:
        if self.markdown and self.markdown == os.environ.get("GITHUB_STEP_SUMMARY"):
            with Path(self.markdown).open("a", encoding="utf-8") as summary:  # the step's other commands add to it too
                summary.write(markdown(comparison))
        elif self.markdown:
            write_file(self.markdown, markdown(comparison))
        if self.junit:
            write_file(self.junit, junit(comparison))
        if self.report:
            comparison.report(self.report)
        refused = _refused(comparison)
        if self.gate:
            say(f"The gate failed. Not promotable: {', '.join(refused)}." if refused else "The gate passed.")
        data = described(comparison, "baseline grader margin confidence table measures", promotable=not refused)
        unfinished = (BY_STATUS[status] for status in comparison.context.unfinished.values() if status in BY_STATUS)
        return Outcome(comparison, data, next(unfinished, Exit.NOT_PROMOTABLE) if self.gate and refused else Exit.DONE)


def markdown(comparison: Comparison) -> str:
    verdicts = [comparison[name] for name in comparison]
    passed = len(verdicts) - len(_refused(comparison))
    lines = [
        f"### Against {_escaped(comparison.baseline)}: {passed} of {len(verdicts)} promotable",
        f"\nGrader {_escaped(comparison.grader)}, margin {comparison.margin:g}.\n",
        f"| Candidate | Verdict | Promotable | Cases | Difference | {100 * comparison.confidence:g}% interval |",
        "|---|---|---|--:|--:|--:|",
        *(_row(comparison, verdict) for verdict in verdicts),
        *(f"\nFor {_escaped(v.candidate)}: {_escaped(v.reason)}" for v in verdicts),
    ]
    return "\n".join(lines) + "\n\n"


def junit(comparison: Comparison) -> str:
    counts = {"tests": str(len(list(comparison))), "failures": str(len(_refused(comparison))), "errors": "0"}
    title = printable(f"evalkit: against {comparison.baseline} at margin {comparison.margin:g}")
    suites = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(suites, "testsuite", counts, name=title)
    for name in comparison:
        verdict = comparison[name]
        test = ElementTree.SubElement(suite, "testcase", classname="evalkit.gate", name=printable(name))
        reason = printable(f"{verdict.verdict}. {verdict.reason}")
        if verdict.promotable:
            ElementTree.SubElement(test, "system-out").text = reason
        else:
            ElementTree.SubElement(test, "failure", type=verdict.verdict, message=reason).text = reason
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, encoding="unicode")}\n'


def _row(comparison: Comparison, verdict: Verdict) -> str:
    """Its numbers are rounded as the reason's are."""
    write = rounding_of(comparison.findings.challengers[verdict.candidate].primary, comparison.margin).signed
    worded = f"{verdict.verdict}: {_escaped(verdict.note)}" if verdict.note else verdict.verdict
    return (
        f"| {_escaped(verdict.candidate)} | {worded} | {'yes' if verdict.promotable else '**no**'} | {verdict.n:,} | "
        f"{write(verdict.delta)} | {write(verdict.low)} to {write(verdict.high)} |"
    )


def _refused(comparison: Comparison) -> list[str]:
    return [name for name in comparison if not comparison[name].promotable]


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))
