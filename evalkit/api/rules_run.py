"""The rules verifier's run, as users hold it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import pandas as pd

from evalkit.api.comparison import Comparison, compare_runs
from evalkit.api.corrected_rules import CorrectedRules
from evalkit.api.gold import Sample
from evalkit.api.run import Run
from evalkit.candidates.showing import HIDDEN
from evalkit.core.errors import InputError, not_found
from evalkit.display.html import Report
from evalkit.display.plots import Plots
from evalkit.display.view import Displayed, View
from evalkit.engine.arms import ArmName
from evalkit.engine.verdicts import BROKE, FIXED, Pairs, Verdicts
from evalkit.reports.comparison import headed
from evalkit.reports.rules_run import rules_plots, rules_report, rules_view, with_changes


class RulesRun(Run):
    """A run whose candidates are its arms, such as rules `hidden` and rules `shown`.

    Its `rules`, `by_rule` and `by_tag` have `arm`, after `candidate` if there are several.

    Example:
        verified = lab.verify_rules(dataset, "big@gpu", judge="judge@api", budget=2)
        verified.summary
    """

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each `arm`, or each `candidate` and `arm`. An example passes if all of its rules do.

        Columns:
            example_pass_rate, low, high: The share of decided examples that pass, and its 95% interval.
            example_pass_floor, example_pass_ceiling: That share if all the others failed, and if they passed.
            rule_pass_rate: The share of decided rules that pass.
            shown_rule_pass_rate, withheld_rule_pass_rate: The same, of the rules that it was and was not shown.
            unreadable_rate: The share of verdicts that could not be read.
            empty_candidate_rate, echo_rate: The shares of outputs that were empty, and that repeated a rule.
            cost_per_example: USD, with the judge. A reused reply counts at what it first cost.
            examples, passed, failed, empty, undecided, errors, not_run: Counts of the examples that have rules. An
                undecided one has an unreadable verdict; `scores` has no such column, and counts it among its `errors`.
        """
        return Verdicts(self._read()).summary

    @property
    def effect(self) -> Effect | Effects:
        """Each arm against `hidden`, by example and by rule. With several candidates, each against its own.

        It is a `Comparison` whose table adds the examples that each arm `fixed` and `broke`, with three more tables.
        `rules` and `by_tag` have the rules `fixed` and `broke`, the `baseline_rate` and `pass_rate`, their `delta` with
        its `low`, `high` and `p_value`, and the counts of `rules` and `examples`. `changes` has each changed verdict:
        its `arm`, `case_id`, `repeat` and `rule`, the `change`, the rule's `text` and the judge's `reason`. With
        several candidates it has these tables for all, and `effect[name]` is one's comparison.
        """
        return self.effect_against(HIDDEN)

    def effect_against(self, arm: str) -> Effect | Effects:
        """Like `effect`, with another baseline.

        Args:
            arm: One of the run's arms.

        Example:
            verified.effect_against("placebo").rules
        """
        verdicts = Verdicts(self._read())
        rivals = verdicts.rivals(arm)
        if not rivals:
            raise InputError(f"An effect needs the arm {arm!r} and another. This run has {', '.join(self.candidates)}.")
        options = {"confidence": 1 - 0.05 / len(rivals)}
        effects = {
            verdicts.names[base].candidate: Effect(
                compare_runs([verdicts.run], base, options, others), verdicts.paired(base, others, len(rivals))
            )
            for base, others in rivals.items()
        }
        return Effects(effects) if "candidate" in verdicts.keys else effects[""]

    def corrected_by(self, sample: Sample) -> CorrectedRules:
        """The judge's agreement with people, and the rates and effects that people would have found.

        Args:
            sample: A labelled sample of this run, or of another that has the same outputs.

        Example:
            verified.corrected_by(verified.sample_for_labels(60)).effect
        """
        return CorrectedRules(Verdicts(self._read()), sample)

    def _plots(self, grader: str | None) -> Plots:
        return rules_plots(Verdicts(self._read()), grader)

    def _report(self) -> Report:
        verdicts = Verdicts(self._read())
        report, rivals = rules_report(verdicts), verdicts.rivals(HIDDEN)
        if not rivals:
            return report
        if "candidate" not in verdicts.keys:
            report = headed(report, self.compare(HIDDEN).findings, "arms")
        return with_changes(report, verdicts)

    def _view(self) -> View:
        return rules_view(Verdicts(self._read()))


class Effect(Comparison):
    """One candidate's arms against a baseline arm: a `Comparison` of examples, and the same rule by rule."""

    def __init__(self, comparison: Comparison, pairs: Pairs) -> None:
        super().__init__(comparison.findings, comparison._entrants)
        self._pairs = pairs

    @property
    def table(self) -> pd.DataFrame:
        """The verdicts, with the number of rules that each arm `fixed` and `broke`."""
        table = super().table
        counts = self.rules.reindex([ArmName.of(name).arm for name in table.index], fill_value=0)
        for change in (FIXED, BROKE):
            table.insert(len(table.columns) - 1, change, counts[change].to_numpy(int))
        return table

    @property
    def rules(self) -> pd.DataFrame:
        """The effect on rules, by `arm`. It is over the rules that are decided in both arms.

        Columns:
            fixed, broke: How many pass only in this arm, and only in the baseline.
            baseline_rate, pass_rate, delta: The share that pass in each, and the difference.
            low, high, p_value: Its 95% interval and test, clustered by example. They hold for all rows at once.
            rules, examples: How many they rest on.
        """
        return self._pairs.by_arm

    @property
    def by_tag(self) -> pd.DataFrame:
        """Like `rules`, by `arm` and `tag`."""
        return self._pairs.by_tag

    @property
    def changes(self) -> pd.DataFrame:
        """Each `arm`, `case_id`, `repeat` and `rule` whose verdict differs from the baseline's.

        Columns:
            change: "fixed" or "broke".
            text, reason: The rule's wording, and the reason for this arm's verdict.
        """
        return self._pairs.changes

    def _view(self) -> View:
        view = super()._view()
        return replace(view, tables={**view.tables, "Rule by rule": self.rules})


class Effects(Displayed):
    """Several candidates' effects. `effects[name]` is one's `Effect`, and the tables here hold them all."""

    def __init__(self, effects: Mapping[str, Effect]) -> None:
        self._effects = effects

    def __getitem__(self, candidate: str) -> Effect:
        if candidate not in self._effects:
            raise not_found("candidate", candidate, list(self._effects))
        return self._effects[candidate]

    def __iter__(self) -> Iterator[str]:
        return iter(self._effects)

    @property
    def table(self) -> pd.DataFrame:
        """Each `Effect.table`, by `candidate` and `arm`."""
        tables = {name: self[name].table.rename(index=lambda ran: ArmName.of(ran).arm) for name in self}
        return pd.concat(tables, names=["candidate", "arm"])

    @property
    def rules(self) -> pd.DataFrame:
        """Each `Effect.rules`, by `candidate` and `arm`."""
        return pd.concat({name: self[name].rules for name in self}, names=["candidate"])

    @property
    def by_tag(self) -> pd.DataFrame:
        """Each `Effect.by_tag`, by `candidate`, `arm` and `tag`."""
        return pd.concat({name: self[name].by_tag for name in self}, names=["candidate"])

    @property
    def changes(self) -> pd.DataFrame:
        """Each `Effect.changes`, with `candidate`."""
        changes = pd.concat({name: self[name].changes for name in self}, names=["candidate"])
        return changes.reset_index("candidate").reset_index(drop=True)

    def _view(self) -> View:
        return View("Effects", tables={"Examples": self.table.drop(columns="reason"), "Rule by rule": self.rules})
