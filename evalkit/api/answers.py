"""Typed questions, as users hold them: checked offline, and answered in a run."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson
import pandas as pd

from evalkit.api.run import Run
from evalkit.candidates.candidate import Candidate
from evalkit.candidates.questions import FROM_CHECKPOINT, LETTERS, Evaluator
from evalkit.core.case import Case
from evalkit.core.errors import InputError, not_found
from evalkit.core.files import FilePath, expanded, write_files
from evalkit.core.rounding import dollars
from evalkit.core.spec import Form, check_number, check_text, takes_known_options, to_json
from evalkit.core.status import ERRORS, NOT_RUN, RUNNING
from evalkit.display.format import spending
from evalkit.display.html import Report
from evalkit.display.plots import Plots
from evalkit.display.view import Displayed, View
from evalkit.engine.plan import Plan, Planning
from evalkit.readers.checkpoints import SavedCase, carry_over, fingerprint, read_checkpoint, write_checkpoint
from evalkit.readers.formats.cells import brief
from evalkit.readers.questions import BOOLEAN, CHOICE, MOST_QUESTIONS, UNKNOWN, read_evidence
from evalkit.reports.judgements import answer_plots, answers_report, tally, with_wording
from evalkit.reports.run import other_models, plan_sections, plans_in_full
from evalkit.store import runs
from evalkit.store.database import Row, Store
from evalkit.store.datasets import content_hash
from evalkit.store.records import ASK

MOST_OPTIONS = 255
NOT_TESTED = "Nothing was sent, so access, budget and answer quality were not tested."


class Validation(Displayed):
    """Cases and questions that are well formed. Any that are not raise an error, which lists them.

    Attributes:
        cases: The cases as they were read: dicts of `case_id`, `state` and any `questions` of their own.
        questions: The questions that they share, by id, or None.
        valid_cases: How many cases there are.
        ai_requests: Always 0, since nothing is sent.
        warnings: What is allowed, but may give poor answers.

    Example:
        lab.ask("cases.jsonl", "questions.json", validate_only=True).warnings
    """

    ai_requests = 0

    def __init__(self, cases: Any, questions: Any, evaluator: str | None) -> None:
        most_options = len(LETTERS) if str(evaluator).endswith("@local") else MOST_OPTIONS
        self.cases, self.questions = read_evidence(cases, questions, most_options)
        self.valid_cases = len(self.cases)
        forced = {
            name: None
            for asked in ([self.questions] if self.questions else (case["questions"] for case in self.cases))
            for name, question in asked.items()
            if question["type"] == CHOICE and UNKNOWN not in question["criteria"]
        }
        self.warnings = [
            f"The choice {name!r} has no {UNKNOWN!r} option, so the evaluator must guess where the evidence is silent."
            for name in forced
        ]

    @property
    def counts(self) -> dict[str, int]:
        """`valid_cases` and `ai_requests`, as a dict."""
        return {"valid_cases": self.valid_cases, "ai_requests": self.ai_requests}

    def save(self, folder: FilePath) -> Path:
        """Writes the counts and warnings as `evaluation_validation.json`.

        Args:
            folder: Where to write it. It is made if need be.
        """
        found = self.counts | {"warnings": self.warnings, "note": NOT_TESTED}
        return write_files(folder, {"evaluation_validation.json": f"{to_json(found)}\n"})

    def _view(self) -> View:
        facts = {"valid cases": f"{self.valid_cases:,}", "AI requests": str(self.ai_requests)}
        return View("Validation", "valid", facts, notes=[*self.warnings[:10], NOT_TESTED])


class Answers(Run):
    """A run of typed questions. Every admitted case is in exactly one of `answers`, `errors` and `missing`.

    Example:
        late = {"late": {"type": "boolean", "instructions": "Was the parcel late?"}}
        asked = lab.ask(ek.bundled("tickets"), late, evaluator="big@gpu", budget=1)
        asked.answers.merge(asked.evidence)
    """

    @property
    def evaluator(self) -> str:
        """The model that was asked, as `"model@endpoint"`."""
        plan = self.plan
        return str(plan["routes"][plan["candidates"][0]["evaluator"]])

    @property
    def evidence(self) -> pd.DataFrame:
        """The cases, to join the answers back to.

        Columns:
            case_id: The case.
            state: What the questions were asked about.
        """
        return self.dataset.cases[["case_id", "state"]]

    @property
    def answers(self) -> pd.DataFrame:
        """A row for each answered case and question.

        Columns:
            case_id, question: Their ids.
            type: boolean, choice or score.
            answer: The probability of yes, the option chosen, or a position among the criteria, from 0.
            probabilities: Of the options, where the evaluator gives them.
        """
        return _long(self.outputs)

    @property
    def errors(self) -> pd.DataFrame:
        """The cases whose request failed or whose reply could not be read.

        Columns:
            case_id: The case.
            status, reason: The kind of failure, and what happened.
        """
        return _failed(self.outputs)

    @property
    def missing(self) -> list[str]:
        """The ids of the cases that have neither answers nor an error."""
        return _missing(self.outputs)

    @property
    def retries(self) -> pd.DataFrame:
        """Each attempt after a request's first.

        Columns:
            case_id: The case.
            attempt: Its number, from 2.
            status, cost: How it ended, and its cost in USD.
            reason: Why it was needed.
        """
        return runs.retries(self._store, self.id)

    @property
    def uncertain(self) -> pd.DataFrame:
        """Unanswered requests that may have been billed, a checkpoint's too.

        Columns:
            case_id: The case.
            possible_cost: The most that it can have cost, in USD.
            reason: Why its outcome is unknown.
        """
        return runs.uncertain(self._store, self.id, running=self.status == RUNNING)

    @property
    def counts(self) -> dict[str, int]:
        """How many cases are `admitted`, `answered`, `failed` and `missing`, and how many answered ones are `reused`.

        `ai_requests` counts this run's attempts, retries included.
        """
        return self._counts(self.outputs)

    @takes_known_options
    def as_checker(self, question: str, *, threshold: float = 0.5) -> pd.DataFrame:
        """One question's answers as `ek.meta_evaluate` takes them.

        Args:
            question: The question's id.
            threshold: The probability from which a boolean is labelled "yes".

        Returns:
            The case's `id`, with the `label` of a choice, the `score` of a score, or both for a boolean.
        """
        check_number("threshold", threshold, 0, 1)
        answers = self.answers
        rows = answers[answers["question"] == question].reset_index(drop=True)
        if rows.empty:
            raise not_found("answered question", question, answers["question"].unique())
        if rows["type"].nunique() > 1:
            raise InputError(f"{question!r} has different types in different cases. Give each type its own id.")
        kind, checker = rows["type"].iloc[0], pd.DataFrame({"id": rows["case_id"]})
        if kind == CHOICE:
            return checker.assign(label=rows["answer"])
        checker["score"] = rows["answer"].astype(float)
        if kind == BOOLEAN:
            checker["label"] = (checker["score"] >= threshold).map({True: "yes", False: "no"})
        return checker

    def save(self, folder: FilePath) -> Path:
        """Writes the answers, errors, retries and a summary as JSON Lines, and a checkpoint that any lab can use.

        | File | Each line |
        |---|---|
        | `evaluations.jsonl` | `case_id`, and `answers` by question, each with its `type` and `answer` |
        | `evaluation_errors.jsonl`, `evaluation_retries.jsonl` | A row of `errors`, and of `retries` |
        | `evaluation_checkpoint.jsonl` | A case's fingerprint, a hash of its answers, and its uncertain requests |

        `evaluation_summary.jsonl` has the counts, `missing_ids`, `uncertain`, `evaluator`, `answered_by`, `status`,
        `stop_reason` and `cost`.

        Args:
            folder: Where to write them. Give it to `lab.ask(checkpoint=)` to go on from there.
        """
        if self.status == RUNNING:
            raise InputError(f"Run {self.id} is still running. Wait for it, or stop it, and then save it.")
        outputs = self.outputs
        summary = {
            **self._counts(outputs),
            "missing_ids": _missing(outputs),
            "uncertain": self.uncertain.to_dict("records"),
            "evaluator": self.evaluator,
            "answered_by": runs.answered_by(self._store, self.id),
            **{field: getattr(self, field) for field in ("status", "stop_reason", "cost", "spent", "at_risk")},
        }
        others: dict[str, list[Any]] = {
            "evaluation_errors.jsonl": _failed(outputs).to_dict("records"),
            "evaluation_retries.jsonl": self.retries.to_dict("records"),
            "evaluation_summary.jsonl": [summary],
        }
        return write_checkpoint(folder, _saved_cases(self), others)

    def _counts(self, outputs: pd.DataFrame) -> dict[str, int]:
        return {
            "admitted": len(outputs),
            "answered": int((outputs["status"] == "answered").sum()),
            "failed": len(_failed(outputs)),
            "missing": len(_missing(outputs)),
            "reused": int((outputs["finish_reason"] == FROM_CHECKPOINT).sum()),
            "ai_requests": runs.attempts(self._store, self.id),
        }

    def _worded(self, answers: pd.DataFrame) -> pd.DataFrame:
        return with_wording(answers, self.dataset.cases, self.plan["candidates"][0].get("questions"))

    def _plots(self, grader: str | None) -> Plots:
        return answer_plots(self._worded(self.answers))

    def _report(self) -> Report:
        _, spend, reproduction = plan_sections([self._read()])
        report = answers_report(
            self._view(), self.evaluator, self.dataset.cases, self.outputs, self._worded(self.answers), self.uncertain
        )
        tallied, gaps = report.sections
        return replace(report, sections=[tallied, spend, gaps, reproduction], recipe=plans_in_full([self._read()]))

    def _view(self) -> View:
        outputs, uncertain = self.outputs, self.uncertain
        answers, errors = _long(outputs), _failed(outputs)
        facts = {name.replace("ai_", ""): f"{count:,}" for name, count in self._counts(outputs).items()}
        notes = []
        if len(uncertain):
            notes.append(
                f"{len(uncertain):,} requests have an unknown outcome, and may have cost "
                f"{dollars(uncertain['possible_cost'].sum())}. Only replay_uncertain=True sends them again."
            )
        notes += other_models(self._read())
        if (asked := answers["question"].nunique()) > MOST_QUESTIONS:
            notes.append(f"Only the first {MOST_QUESTIONS} of {asked:,} questions are tallied.")
        if (answers["type"] == BOOLEAN).any():
            notes.append("A boolean answer is the evaluator's own probability of yes. It is not calibrated.")
        tables = {
            "By question": tally(self._worded(answers)).drop(columns=["low", "high"]),
            "First errors": errors.head(),
        }
        return View(
            title=f"Answers of run {self.id}" + (f" ({self.name})" if self.name else ""),
            status=self.status,
            facts={"evaluator": self.evaluator, **facts, "cost": spending(self.spent, self.at_risk, None)},
            tables={caption: table for caption, table in tables.items() if len(table)},
            notes=notes,
            lead=self.stop_reason or "",
        )


def plan_questions(
    store: Store, valid: Validation, evaluator: Any, checkpoints: Sequence[Any], sampling: Row, planning: Planning
) -> Plan:
    """`sampling` has the model's settings, and `planning` the options that every plan takes."""
    check_text("evaluator (such as 'jev-latest@typesafe')", evaluator)
    if planning["repeats"] != 1:
        raise InputError("Each question is asked once, so repeats= has no effect. To see answers vary, ask again.")
    model = planning["directory"].resolve(evaluator)
    protocol = model.endpoint.protocol if model.endpoint.protocol in ("typesafe", "local") else "chat"
    if protocol != "chat" and (given := [name for name, value in sampling.items() if value is not None]):
        raise InputError(f"{given[0]}= would have no effect on {evaluator!r}, which writes no text. Leave it out.")
    saved = [case for each in (*checkpoints, *planning["reuse"]) for case in _open_checkpoint(store, each)]
    planning["reuse"] = ()  # those runs are checkpoints here
    if strangers := sorted({case.case_id for case in saved} - {case["case_id"] for case in valid.cases}):
        message = f"The checkpoint has {len(strangers):,} ids unknown among these cases: {brief(strangers)}."
        warnings.warn(f"{message} They are left out.", stacklevel=3)
    return Plan(
        kind=ASK,
        dataset=None,
        hash=content_hash(valid.cases),
        cases=list(map(Case.of, carry_over(saved, valid.cases, valid.questions, model.target))),
        candidates=[Candidate(Evaluator(evaluator, protocol, valid.questions, **sampling))],
        graders=[],
        **planning,
    )


def _open_checkpoint(store: Store, checkpoint: Any) -> list[SavedCase]:
    """From a folder, a run of any lab, or the name or id of a run of this one."""
    if isinstance(checkpoint, os.PathLike | str):
        names_a_run = isinstance(checkpoint, str) and runs.named_run(store, checkpoint)
        if not names_a_run or expanded(checkpoint).is_dir():
            return read_checkpoint(checkpoint)
    run = checkpoint if isinstance(checkpoint, Run) else Answers(store, checkpoint)
    if run.kind != ASK or not isinstance(run, Answers):
        raise InputError(f"Run {run.id} asked no typed questions, so it cannot be their checkpoint.")
    if run.status == RUNNING:
        raise InputError(f"Run {run.id} is still running. Wait for it, or stop it, before using it as a checkpoint.")
    return _saved_cases(run)


def _saved_cases(run: Answers) -> list[SavedCase]:
    answered, shared, model = _answered(run.outputs), run.plan["candidates"][0].get("questions"), run.evaluator
    saved = {
        case["case_id"]: SavedCase(case["case_id"], fingerprint(case, shared, model), answered.get(case["case_id"]), [])
        for case in run.dataset.cases.to_dict("records")
    }
    for case_id, possible_cost, reason in run.uncertain.itertuples(index=False):
        saved[case_id].uncertain.append({"possible_cost": possible_cost, "reason": reason})
    return list(saved.values())


def _answered(outputs: pd.DataFrame) -> dict[str, Form]:
    done = outputs[outputs["status"] == "answered"]
    return dict(zip(done["case_id"], map(orjson.loads, done["output"]), strict=True))


def _failed(outputs: pd.DataFrame) -> pd.DataFrame:
    return outputs.loc[outputs["status"].isin(ERRORS), ["case_id", "status", "reason"]].reset_index(drop=True)


def _missing(outputs: pd.DataFrame) -> list[str]:
    return list(outputs["case_id"][outputs["status"] == NOT_RUN])


def _long(outputs: pd.DataFrame) -> pd.DataFrame:
    rows = [
        (case_id, question, given["type"], given["answer"], given.get("probabilities"))
        for case_id, answers in _answered(outputs).items()
        for question, given in answers.items()
    ]
    return pd.DataFrame(rows, columns=["case_id", "question", "type", "answer", "probabilities"])
