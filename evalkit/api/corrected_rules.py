"""A rules run set against people's labels on a sample of it."""

import pandas as pd

from evalkit.agreement.checkers import agreements, verdicts_in
from evalkit.agreement.rule_rates import RuleRates
from evalkit.api.gold import Sample
from evalkit.api.meta_evaluation import MetaEvaluation
from evalkit.candidates.showing import HIDDEN
from evalkit.core.errors import InputError
from evalkit.display.view import Displayed, View
from evalkit.engine.verdicts import Verdicts
from evalkit.readers.gold import as_ratings, judgement_of


class CorrectedRules(Displayed):
    """How far a rules run's judge agrees with people, and the run's findings with its bias taken out.

    Both tables have a `level`: `example`, which passes if all of its rules do, and `rule`.

    Attributes:
        agreement: The judge's `MetaEvaluation` against the labels. Its `rule_` measures are over single verdicts.

    Example:
        sample = verified.sample_for_labels(60)
        ek.labeller(sample)
        verified.corrected_by(sample).effect
    """

    def __init__(self, verdicts: Verdicts, sample: Sample) -> None:
        if not isinstance(sample, Sample):
            raise InputError(f"A {type(sample).__name__} is not a sample. Give this run's sample_for_labels(n).")
        labelled = [row for row in sample.to_dicts() if judgement_of(row)]
        if not labelled:
            raise InputError("The sample has no labels yet. Label it with ek.labeller(sample), or in a sheet.")
        run, grader = verdicts.run, verdicts.run.plan.graders[0]
        ratings = as_ratings(labelled)
        shown = ratings[["id", "system", "case_id", "output"]].drop_duplicates("id")
        results = run.results().rename(columns={"candidate": "system"}).astype({"output": object})
        results = results[results["grader"] == grader.name].merge(shown).drop_duplicates("id")
        rules = {case.case_id: case.rules for case in run.cases()}
        if len(results) < len(shown) or any(row.get("rules") != rules[row["case_id"]] for row in labelled):
            raise InputError(
                f"The sample has outputs or rules that run {run.id} does not. Draw one from this run, or make "
                "this run with reuse= the sample's."
            )
        judged = verdicts_in(results.assign(case_id=results["id"]), grader, pairs=False)
        self.agreement = MetaEvaluation(agreements(ratings, {grader.judges[0]: judged}, None, 0.95), several=False)
        self._rates, self._verdicts = RuleRates(verdicts, labelled), verdicts

    @property
    def rates(self) -> pd.DataFrame:
        """Each arm's pass rate, by `arm` and `level`, after `candidate` if there are several.

        Columns:
            judged: The rate by the judge alone.
            corrected, low, high: The rate that people would have found on every example, and its 95% interval.
            labelled: How many of the examples people labelled.
        """
        return self._rates.rates

    @property
    def effect(self) -> pd.DataFrame:
        """Each arm's pass rate less that of `hidden`. It is indexed like `rates`.

        Columns:
            judged: The difference by the judge alone.
            corrected, low, high, p_value: The difference that people would have found, with its 95% interval and
                test. They hold for all arms at once.
            labelled: How many of the examples people labelled in both arms.
        """
        return self.effect_against(HIDDEN)

    def effect_against(self, arm: str) -> pd.DataFrame:
        """Like `effect`, with another baseline.

        Args:
            arm: One of the run's arms, such as "placebo".
        """
        return self._rates.effects(arm)

    def _view(self) -> View:
        tables = {"Effect against hidden": self.effect} if self._verdicts.rivals(HIDDEN) else {}
        tables |= {"Pass rates": self.rates, "The judge's agreement with people": self.agreement.table}
        facts = {"judge": self.agreement.checkers[0], "labelled outputs": f"{len(self.agreement.items):,}"}
        return View(f"Run {self._verdicts.run.id}, corrected by labels", facts=facts, tables=tables)
