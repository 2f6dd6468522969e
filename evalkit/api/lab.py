"""The front door. A lab holds datasets, runs and production workflows, and delegates the work."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import orjson
import pandas as pd

from evalkit.agreement.checkers import plan_checkers
from evalkit.api.answers import Answers, Validation, plan_questions
from evalkit.api.calls import call_once, forget_abandoned
from evalkit.api.comparison import Comparison, compare_runs
from evalkit.api.dataset import Dataset
from evalkit.api.gold import GoldSet, add_gold
from evalkit.api.history import History
from evalkit.api.meta_evaluation import MetaEvaluation, measure
from evalkit.api.production import Production
from evalkit.api.race import RaceRun, race_question
from evalkit.api.rules_run import RulesRun
from evalkit.api.run import Run
from evalkit.candidates.base import Producer
from evalkit.candidates.candidate import Candidate, read_candidate, read_workflow, tool_key
from evalkit.candidates.committee import Committee
from evalkit.candidates.workflow import Workflow
from evalkit.comparison.options import check_levels
from evalkit.core.errors import InputError, PromotionRefused, RunRefused
from evalkit.core.message import ends_in_answer
from evalkit.core.spec import check_text, listed
from evalkit.core.status import COMPLETED
from evalkit.decisions import promotion, routing, tries
from evalkit.decisions.history import runs_on, tried_in
from evalkit.display.format import spending
from evalkit.display.view import Displayed, View
from evalkit.engine.arms import arms_of, warn_of_kinship
from evalkit.engine.estimate import Estimate
from evalkit.engine.estimator import estimate
from evalkit.engine.launch import Launch, remembered
from evalkit.engine.plan import Plan, Planning, functions_by_name, graders_for, stored_plan
from evalkit.gateway import keys
from evalkit.gateway.endpoints import Directory, Endpoint
from evalkit.gateway.prices import Price
from evalkit.graders.judges.rules import Rules
from evalkit.graders.registry import GraderCache
from evalkit.readers.cases import read_cases
from evalkit.readers.hidden import hide
from evalkit.stats.means import Range
from evalkit.store import copies, datasets, files, labels, named, promotions, runs
from evalkit.store.database import Store
from evalkit.store.records import ASK, PLAIN, RACE, RULES
lazy from evalkit.widgets.launcher import Launcher

_KINDS: dict[str, type[Run]] = {RACE: RaceRun, RULES: RulesRun, ASK: Answers}


class Lab(Displayed):
    """A folder that holds datasets, runs and productions. Wherever it takes a stored thing, a name or id will do.

    Args:
        path: The folder, which is made on first use. Everything is in one SQLite file there.
        read_only: Whether to refuse every change.

    Example:
        lab = ek.Lab("support")
        run = lab.run(lab.add_dataset("tickets", "tickets.csv"), ["big@gpu", "small@gpu"], graders=ek.Exact(), budget=1)
        lab.promote(run.compare("big@gpu", margin=-0.02), "small@gpu", to="support")
    """

    def __init__(self, path: str | os.PathLike[str], *, read_only: bool = False) -> None:
        self._store = Store(path, read_only=read_only)
        self.path, self.read_only = self._store.folder, self._store.read_only
        self._functions = remembered(self._store)
        if not self.read_only:
            forget_abandoned(self._store)

    # Adding and finding

    def add_endpoint(
        self,
        name: str,
        url: str,
        *,
        protocol: str = "openai",
        api_key_env: str | None = None,
        price: Price | Mapping[str, Price | float] | float | None = None,
        models: Sequence[str] | None = None,
        requests_per_minute: float | None = None,
        tokens_per_minute: float | None = None,
        timeout: float = 600.0,
    ) -> None:
        """Adds or replaces a server, whose models are then named "model@name".

        Args:
            name: What to call it.
            url: Its base address, such as "http://localhost:8000/v1".
            protocol: "openai" (chat completions), "responses", "anthropic", "gemini", "openrouter", "azure" or
                "typesafe".
            api_key_env: The environment variable that holds its key. No key is stored.
            price: A `Price`, a dict of them by model, or 0 for a free server.
            models: The models that it serves, so that they can be named without it.
            requests_per_minute, tokens_per_minute: Limits to stay within.
            timeout: Seconds to wait for one reply, or for the next part of a long one.
        """
        limits = (requests_per_minute, tokens_per_minute, timeout)
        endpoint = Endpoint(name, url, protocol, api_key_env, price, models, *limits)  # type: ignore[arg-type]
        endpoint.check()
        named.save(self._store, "endpoints", name, endpoint.form())
        keys.allow(endpoint)

    def add_dataset(
        self,
        name: str,
        source: Any = None,
        *,
        text: str | None = None,
        columns: Mapping[str, Any] | None = None,
        source_lang: str | None = None,
        target_lang: str | None = None,
        segment: str | None = None,
        sheet: str | int | None = None,
        judge: str | None = None,
        hidden: str | Sequence[str] | None = None,
    ) -> Dataset:
        """Freezes cases under a name. Other content makes a new version.

        Args:
            name: What to call it.
            source: A file, a DataFrame or a list of dicts.
            text: Pasted text, in place of `source`.
            columns: Which of your columns is which field, such as {"input": "question"}.
            source_lang, target_lang: The languages of a translation, where the source does not say.
            segment: How to cut a document or text into cases.
            sheet: A workbook's sheet, by name or position.
            judge: The model for cases that need a judge and name none.
            hidden: Further columns that only graders see, such as the passages that should be retrieved.

        Example:
            dataset = lab.add_dataset("capitals", [{"input": "Capital of Peru?", "expected": "Lima"}])
        """
        self._store.require_writable()
        check_text("A dataset's name", name)
        table = read_cases(
            source,
            text=text,
            columns=columns,
            source_lang=source_lang,
            target_lang=target_lang,
            segment=segment,
            sheet=sheet,
            judge=judge,
            check=GraderCache().check_case,
        )
        hide(table, listed(hidden))
        dataset = datasets.add(self._store, name, table.rows, table.read_as)
        files.freeze(self._store, dataset, table.files)
        return self.get_dataset(dataset)

    def add_workflow(self, name: str, workflow: Any) -> Workflow | Committee:
        """Saves a `workflow` or committee for use by `name`. Give it as itself, its JSON form or a JSON file."""
        read = read_workflow(workflow)
        _check_storable(name, read)
        named.save(self._store, "workflows", name, read.form())
        return self.get_workflow(name)

    def add_candidate(
        self,
        name: str,
        target: Any,
        *,
        system: str | None = None,
        prompt: str | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        params: Mapping[str, Any] | None = None,
        schema: Mapping[str, Any] | type | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
    ) -> Candidate:
        """Saves a model or a workflow, for use by `name`. The rest is as in `Candidate`; `tools` are schemas only."""
        if all(setting is None for setting in (system, prompt, max_tokens, temperature, params, schema, tools)):
            target = self.get_candidate(target)
        candidate = Candidate(
            target,
            name=name,
            system=system,
            prompt=prompt,
            max_tokens=max_tokens,
            temperature=temperature,
            params=params,
            schema=schema,
            tools=tools,
        )
        _check_storable(name, candidate.producer)
        named.save(self._store, "candidates", name, candidate.form())
        return candidate

    def add_gold(self, name: str, source: Any, *, draft: bool = False, sheet: str | int | None = None) -> GoldSet:
        """Stores judged outputs as a sealed gold set. Other content under the same name makes a new version.

        Args:
            name: What to call it.
            source: A table or its file, a WMT MQM file, pairwise preferences, a labelled sample or another gold set.
            draft: Leaves it open for labels until `seal`. The same call returns the same draft. With other outputs it
                makes a new version, which keeps the labels of the items whose texts are unchanged. A draft of
                `run.results` takes the outputs alone; a draft of a run's sample has the inputs too.
            sheet: A workbook's sheet, by name or position.
        """
        return add_gold(self._store, name, source, draft=draft, sheet=sheet)

    def get_gold(self, gold: GoldSet | str | int, *, version: int | None = None) -> GoldSet:
        """The latest version of the set named `gold`, or the `version` given."""
        return GoldSet(self._store, gold, version)

    def get_dataset(self, dataset: Dataset | str | int, *, version: int | None = None) -> Dataset:
        """The current version of a `dataset` given by name, the version with that id, or the `version` given."""
        found = Dataset(self._store, dataset)
        if version is None:
            return found
        return Dataset(self._store, datasets.numbered(self._store, found.name, version).id)

    def get_candidate(self, candidate: Any) -> Candidate:
        """The saved `candidate`, workflow or production of that name, or else what `Candidate` makes of it."""
        if isinstance(candidate, Candidate):
            return candidate
        if isinstance(candidate, str) and candidate not in named.forms(self._store, "candidates"):
            if candidate in named.forms(self._store, "workflows"):
                return Candidate(self.get_workflow(candidate), name=candidate)
            if not candidate.isdecimal():
                return Candidate(self._production(candidate) or candidate)
        if isinstance(candidate, str | Integral):
            return read_candidate(orjson.loads(named.find(self._store, "candidates", candidate)["form"]), {})
        return Candidate(candidate)

    def get_workflow(self, workflow: str | int) -> Workflow | Committee:
        """A saved `workflow` or committee."""
        row = named.find(self._store, "workflows", workflow)
        return read_workflow({**orjson.loads(row["form"]), "name": row["name"]})

    def get_run(self, run: Run | str | int) -> Run:
        """A stored `run` of any kind."""
        if isinstance(run, Run):
            if run._store.path != self._store.path:
                raise InputError(f"Run {run.id} belongs to the lab in {run._store.folder}, not to this one.")
            return run
        row = named.find(self._store, "runs", run, "id, kind")
        return _KINDS.get(row["kind"], Run)(self._store, row["id"])

    def get_meta_evaluation(
        self, run: Run | str | int, *, positive: str | None = None, confidence: float = 0.95
    ) -> MetaEvaluation:
        """The measures of a stored `run` of checkers. The options are those of `meta_evaluate`."""
        return measure(self._store, self.get_run(run), positive=positive, confidence=confidence)

    def get_production(self, name: str | int, *, version: int | None = None, functions: Any = ()) -> Production:
        """A production's current version, or an earlier one.

        Args:
            name: The name that it was promoted to.
            version: Which one, from 1.
            functions: Its function or tools, if it has any. A lab stores no code, so a new process gives them again.
        """
        if not isinstance(name, str) or (name.isdecimal() and name not in promotions.names(self._store)):
            row = named.find(self._store, "promotions", int(name) if isinstance(name, str) else name)
            name, version = row["name"], row["version"] if version is None else version
        evidence = Production(self._store, str(name), {}, version).evidence
        remembered = self._functions.get(evidence["run"], {})
        known = {
            grader["name"]: remembered.get(grader["name"]) for grader in evidence["graders"] if "function" in grader
        }
        prefix = tool_key(evidence["run_as"], "")
        known |= {key.removeprefix(prefix): tool for key, tool in remembered.items() if key.startswith(prefix)}
        known[str(name)] = remembered.get(evidence["run_as"])
        return Production(self._store, str(name), functions_by_name(functions) or known, version)

    def copy_to(self, folder: str | os.PathLike[str]) -> Lab:
        """Makes a whole, consistent copy of the lab, also during a run, and opens it.

        Args:
            folder: Where it goes. It is made if need be, and must not hold a lab. A run that is still going is
                stopped in the copy, and can be resumed there.

        Example:
            lab.copy_to("~/backups/monday")
        """
        return Lab(copies.copy(self._store, folder))

    # Deleting

    def delete_dataset(self, dataset: Dataset | str | int, *, confirm: str | None = None) -> None:
        """Deletes every version of `dataset` with its runs and results, given `confirm="delete"`.

        Promotions stay on record, and so does spend, without its texts.
        """
        self._store.require_writable()
        name = self.get_dataset(dataset).name
        if halves := [half for half in (f"{name}/dev", f"{name}/test") if datasets.versions(self._store, half)]:
            raise InputError(
                f"The texts of {name!r} are also in {' and '.join(map(repr, halves))}. Delete those first."
            )
        _confirmed(confirm, f"the dataset {name!r}, with its runs and results")
        for version in datasets.versions(self._store, name):
            tries.remember(self._store, runs.records(self._store, dataset=version.id))
        runs.delete_dataset(self._store, name)

    def delete_gold(self, gold: GoldSet | str | int, *, confirm: str | None = None) -> None:
        """Deletes every version of `gold`, with the meta-evaluations against it, given `confirm="delete"`."""
        self._store.require_writable()
        name = self.get_gold(gold).name
        _confirmed(confirm, f"the gold set {name!r}, with its labels and meta-evaluations")
        runs.delete_gold(self._store, name)

    def delete_run(self, run: Run | str | int, *, confirm: str | None = None) -> None:
        """Deletes a `run` and its results, given `confirm="delete"`. Its spend stays on record."""
        self._store.require_writable()
        run_id = self.get_run(run).id
        _confirmed(confirm, f"run {run_id}, with its results")
        tries.remember(self._store, [runs.record(self._store, run_id)])
        runs.delete(self._store, run_id)
        self._store.compact()

    def delete_endpoint(self, endpoint: str | int) -> None:
        """Deletes an `endpoint`. The runs that used it stay."""
        named.delete(self._store, "endpoints", endpoint)

    def delete_candidate(self, candidate: str | int) -> None:
        """Deletes a saved `candidate`. The runs that used it stay."""
        named.delete(self._store, "candidates", candidate)

    def delete_workflow(self, workflow: str | int) -> None:
        """Deletes a saved `workflow`. The runs that used it stay."""
        named.delete(self._store, "workflows", workflow)

    # Listing

    @property
    def endpoints(self) -> pd.DataFrame:
        """A row for each server.

        Columns:
            id, name, updated: What identifies it, and when it last changed.
            url, protocol, api_key_env, price, models: What `add_endpoint` was given.
        """
        return named.listing(self._store, "endpoints", ["url", "protocol", "api_key_env", "price", "models"])

    @property
    def datasets(self) -> pd.DataFrame:
        """Each dataset's current `version`: its `id`, `name`, number of `cases`, `hash`, and when it was `updated`."""
        return datasets.listing(self._store)

    @property
    def golds(self) -> pd.DataFrame:
        """A row for each version of each gold set.

        Columns:
            id, name, version, hash, updated: What identifies it, and when it last changed.
            status: "draft" or "sealed".
            items, labelled: How many outputs it has, and how many of them have a label.
        """
        return labels.listing(self._store)

    @property
    def candidates(self) -> pd.DataFrame:
        """Each saved candidate's `id`, `name` and `steps` (a committee's `members`), and when it was `updated`."""
        return named.listing(self._store, "candidates", ["steps", "members"])

    @property
    def workflows(self) -> pd.DataFrame:
        """Each saved workflow's `id`, `name` and `steps` (a committee's `members`), and when it was `updated`."""
        return named.listing(self._store, "workflows", ["steps", "members"])

    @property
    def runs(self) -> pd.DataFrame:
        """A row for each run.

        Columns:
            id, name, notes, started_at, finished_at: What identifies it, your words on it, and its times.
            kind: "run", "race", "rules", "ask", "meta" or "regrade".
            dataset, dataset_id: Its cases.
            status, stop_reason: How it stands, and why it did not complete.
            budget, spent, at_risk, cost: In USD: its cap, its known spend, the worst case of what is not known, and
                the sum of those two.
        """
        return runs.listing(self._store)

    @property
    def requests(self) -> pd.DataFrame:
        """Every request that any run sent, with the columns of `Run.requests`."""
        return runs.requests(self._store)

    @property
    def promotions(self) -> pd.DataFrame:
        """A row for each promotion and roll-back. They outlive the runs behind them.

        Columns:
            id, name, version, current: The record, the production's version, and whether that is in use now.
            action, at: "promote" or "roll back", and when.
            candidate, baseline, dataset, margin: What was compared, on which cases, and what it had to clear.
            verdict, n, delta, low, high, reason: What was found; see `Comparison.table`.
        """
        return promotions.listing(self._store)

    @property
    def quality(self) -> pd.DataFrame:
        """How well each model did on each endpoint, in its latest completed plain run.

        Only a candidate written "model@endpoint" counts, with or without a prompt; of two in one run, the one with
        fewer settings. Workflows of several steps, races, rules runs and runs with a `limit` do not. A failed request
        or a truncated reply counts as the worst score. A grader's errors do not count against the endpoint, and a run
        with no score at all leaves the earlier measurement standing.

        Columns:
            model, endpoint: What was measured.
            quality: The primary grader's weighted mean, scaled so that 0 is worst and 1 is best. TER is scaled from
                100 to 0, and a function with no declared range over all the scores that it gave in these runs.
            run_id, dataset: Where. Qualities are comparable only as far as their datasets and graders are.
        """
        return routing.quality(self._store)

    def history(self, dataset: Dataset | str | int) -> History:
        """What has been tried on every version of `dataset`, with a row for each run, candidate and grader.

        Columns:
            run_id, started_at, notes: The run.
            candidate, model, system, prompt, temperature: What was tried. The last three are for a single model.
            grader, mean, low, high: Its score, with the 95% interval.
            cost, scored, version: USD for its outputs, how many have a score, and the dataset's version.

        Example:
            lab.history(dev).plot()
        """
        return History(tried_in(runs_on(self._store, self.get_dataset(dataset).name)))

    # Running

    def estimate(
        self,
        dataset: Dataset | str | int,
        candidates: Any = None,
        *,
        graders: Any = None,
        margin: float | None = None,
        pilot: Comparison | None = None,
        judge: str | Rules | None = None,
        arms: Sequence[str] | None = None,
        committee: Committee | str | int | None = None,
        show: str | None = None,
        budget: float | None = None,
        name: str | None = None,
        notes: str | None = None,
        limit: int | None = None,
        batch: bool = False,
        concurrency: int | None = None,
        repeats: int = 1,
        seed: int = 0,
        reuse: Any = None,
        wait: bool = True,
        progress: bool = True,
        executor: Any = None,
    ) -> Estimate:
        """What a run would cost, and what its cases could settle. Nothing is sent.

        Args:
            margin: The margin that the comparison will ask for.
            pilot: A comparison to plan from.
            judge, arms, committee, show: For the estimate of `verify_rules`. The other arguments are those of `run`.
        """
        check_levels(margin=margin or 0)
        launch = Launch(budget=budget, name=name, notes=notes, wait=wait, progress=progress, executor=executor)
        planning = self._planning(concurrency, repeats, seed, reuse, limit, batch=batch)
        if judge is not None and graders is None:
            plan = self._rules_plan(dataset, candidates, judge, arms, committee, show, planning)
        elif all(option is None for option in (judge, arms, committee, show)):
            plan = self._plan(dataset, candidates, graders, planning)
        else:
            raise InputError("The estimate of a rules run takes judge=, and no graders=.")
        foreseen = estimate(self._store, plan, launch.budget)
        foreseen.margin = pilot.margin if pilot and margin is None else margin
        foreseen.pilot = pilot.pilot(str(pilot.table["delta"].idxmax())) if pilot else None
        return foreseen

    def run(
        self,
        dataset: Dataset | str | int,
        candidates: Any,
        *,
        graders: Any = None,
        budget: float | None = None,
        name: str | None = None,
        notes: str | None = None,
        limit: int | None = None,
        batch: bool = False,
        concurrency: int | None = None,
        repeats: int = 1,
        seed: int = 0,
        reuse: Any = None,
        wait: bool = True,
        progress: bool = True,
        executor: Any = None,
    ) -> Run:
        """Runs each candidate on every case, and grades the outputs.

        Args:
            dataset: The cases.
            candidates: "model@endpoint", functions, `Candidate`s, workflows, `Recorded` outputs or saved names.
            graders: The first is the primary, unless the cases have graders of their own.
            budget: A hard cap in USD, which is required if the run could cost money.
            name: With one, the same call returns or resumes that run.
            notes: Your words on what it tries, for `history`.
            limit: Takes only this many cases, at random. A later run with `reuse` pays for the rest only.
                Across runs, it is compared on the cases that they all took.
            batch: Asks OpenAI and Anthropic in batches, at half price. They may take a day; `resume` collects them.
            concurrency: The most cases under way at once. By default each endpoint's limit is found as the run goes.
            repeats: How many times to ask for each case. Tables number them from 0, and means average within a case.
            seed: Sets the order of the cases.
            reuse: Earlier runs, whose replies to the same requests are taken for nothing.
            wait: False runs it in the background.
            progress: False hides the bar.
            executor: A Dask client or another executor, for functions, local models and heavy graders.

        Example:
            run = lab.run(dataset, ["big@gpu", "small@gpu"], graders=ek.Exact(), budget=1, name="first")
            run.scores
        """
        launch = Launch(budget=budget, name=name, notes=notes, wait=wait, progress=progress, executor=executor)
        planning = self._planning(concurrency, repeats, seed, reuse, limit, batch=batch)
        return Run(self._store, self._start(self._plan(dataset, candidates, graders, planning), launch))

    def race(
        self,
        dataset: Dataset | str | int,
        candidates: Any,
        *,
        baseline: Any,
        goal: str = "best",
        margin: float | None = None,
        confidence: float = 0.95,
        graders: Any = None,
        budget: float | None = None,
        name: str | None = None,
        notes: str | None = None,
        concurrency: int | None = None,
        repeats: int = 1,
        seed: int = 0,
        reuse: Any = None,
        wait: bool = True,
        progress: bool = True,
        executor: Any = None,
    ) -> RaceRun:
        """Like `run`, but asks only those that could win, and ends once one clears the margin or none can.

        Args:
            baseline: The candidate to beat. It is added if it is not among `candidates`.
            goal: "best" for the highest score, or "cheapest" for the lowest cost, of those that clear the margin.
            margin: In the score's units: 0.02 asks for a win of two points, and -0.02 allows a loss of two. By default
                0 for "best", and a loss of 2% of the score's range for "cheapest".
            confidence: Holds for all candidates and looks at once. The other arguments are those of `run`.

        Example:
            race = lab.race(cases, ["small@gpu", "tiny@gpu"], baseline="big@gpu", goal="cheapest", budget=5)
            race.winner, race.saving
        """
        launch = Launch(budget=budget, name=name, notes=notes, wait=wait, progress=progress, executor=executor)
        planning = self._planning(concurrency, repeats, seed, reuse)
        entrants = [self.get_candidate(candidate) for candidate in listed(candidates)]
        names = [entrant.name for entrant in entrants]
        if not (isinstance(baseline, str) and baseline in names):
            holder = self.get_candidate(baseline)
            baseline = holder.name
            if baseline not in names:
                entrants.insert(0, holder)
        plan = self._plan(dataset, entrants, graders, planning, RACE)
        question = race_question(plan, baseline, goal, margin, confidence)
        plan = replace(
            plan, race=question, earlier_tries=tries.History(self._store, plan.record, baseline).before(plan)
        )
        return RaceRun(self._store, self._start(plan, launch))

    def verify_rules(
        self,
        dataset: Dataset | str | int,
        candidate: Any = None,
        *,
        judge: str | Rules,
        arms: Sequence[str] | None = None,
        committee: Committee | str | int | None = None,
        show: str | None = None,
        budget: float | None = None,
        name: str | None = None,
        notes: str | None = None,
        batch: bool = False,
        concurrency: int | None = None,
        repeats: int = 1,
        seed: int = 0,
        reuse: Any = None,
        wait: bool = True,
        progress: bool = True,
        executor: Any = None,
    ) -> RulesRun:
        """Checks a candidate's outputs against each case's rules, with the rules hidden from it and shown to it.

        Args:
            dataset: Cases with `rules`. Those without any are left out, at no cost.
            candidate: One or several, each of which runs in every arm. A committee alone needs none.
            judge: "model@endpoint" or a `Rules` grader, best of another family than the candidate.
            arms: Some of "hidden", "shown", "placebo" (another case's rules), "half" (a seeded half of its own) and
                "committee". By default the first two, and the committee if given.
            committee: The `Committee` for that arm, or a saved one's name.
            show: Your wording around {rules}. It goes before the message, unless it places that as {input}. The other
                arguments are those of `run`.

        Example:
            run = lab.verify_rules(gold, "small@gpu", judge="big@gpu", arms=["hidden", "shown", "placebo"], budget=2)
            run.effect.rules
        """
        launch = Launch(budget=budget, name=name, notes=notes, wait=wait, progress=progress, executor=executor)
        planning = self._planning(concurrency, repeats, seed, reuse, batch=batch)
        plan = self._rules_plan(dataset, candidate, judge, arms, committee, show, planning)
        warn_of_kinship(plan.graders[0].models[0], plan.candidates)
        return RulesRun(self._store, self._start(plan, launch))

    def meta_evaluate(
        self,
        gold: GoldSet | str | int,
        checkers: Any,
        *,
        positive: str | None = None,
        confidence: float = 0.95,
        budget: float | None = None,
        name: str | None = None,
        batch: bool = False,
        concurrency: int | None = None,
        repeats: int = 1,
        seed: int = 0,
        reuse: Any = None,
        wait: bool = True,
        progress: bool = True,
        executor: Any = None,
    ) -> MetaEvaluation | Run:
        """Runs graders over a gold set, and measures them against it. With `wait=False` it gives the run.

        A grade's score is negated if lower is better, its `passed` is the label, and a fail is a flag. Its `detail`
        may give `label`, `errors` and `serious`. `Pairwise` gives the label 1, 2 or tie.

        Args:
            gold: A sealed gold set.
            checkers: The graders to measure.
            positive: The label that precision and recall are about.
            confidence: Of the intervals. The other arguments are those of `run`.
        """
        check_levels(margin=0, confidence=confidence)
        launch = Launch(budget=budget, name=name, wait=wait, progress=progress, executor=executor)
        planning = self._planning(concurrency, repeats, seed, reuse, batch=batch)
        run = self._start(plan_checkers(self._store, self.get_gold(gold).id, checkers, planning), launch)
        return self.get_meta_evaluation(run, positive=positive, confidence=confidence) if wait else self.get_run(run)

    def ask(
        self,
        cases: Any,
        questions: Any = None,
        *,
        evaluator: str | None = None,
        validate_only: bool = False,
        checkpoint: Any = None,
        replay_uncertain: bool = False,
        max_tokens: int | None = None,
        temperature: float | None = None,
        budget: float | None = None,
        name: str | None = None,
        concurrency: int | None = None,
        repeats: int = 1,
        seed: int = 0,
        reuse: Any = None,
        wait: bool = True,
        progress: bool = True,
        executor: Any = None,
    ) -> Answers | Validation:
        """Asks typed questions about each case's `state`.

        Args:
            cases: A file, table or list of cases, each with a `state`.
            questions: Those for the cases that have none of their own.
            evaluator: "model@endpoint".
            validate_only: Whether to check the cases and questions, and send nothing.
            checkpoint: A saved folder or a run to go on from.
            replay_uncertain: Whether to send again the requests whose outcome is unknown.
            max_tokens, temperature: The evaluator's settings. The other arguments are those of `run`.
        """
        launch = Launch(budget=budget, name=name, wait=wait, progress=progress, executor=executor)
        planning = self._planning(concurrency, repeats, seed, reuse)
        valid = Validation(cases, questions, evaluator)
        if validate_only:
            return valid
        settings = {"max_tokens": max_tokens, "temperature": temperature}
        plan = plan_questions(self._store, valid, evaluator, listed(checkpoint), settings, planning)
        launch.replay_uncertain = replay_uncertain
        earlier = runs.named_run(self._store, launch.name)
        was_complete = earlier and runs.state(self._store, earlier.id).status == COMPLETED
        answers = Answers(self._store, self._start(plan, launch))
        if was_complete and replay_uncertain and len(answers.uncertain):
            launch.resume(self._store, answers.id, plan)
        return answers

    def try_prompt(self, candidate: Any, prompt: str, *, budget: float | None = None) -> pd.Series:
        """One reply, as a row of `Run.outputs`. Its spend is logged, and its texts are not kept.

        Args:
            candidate: Anything that `run` takes as one.
            prompt: The input.
            budget: The most to spend, in USD. By default three times the worst case.

        Example:
            lab.try_prompt("small@gpu", "Where is my order?")["output"]
        """
        return call_once(self._store, self.get_candidate(candidate), {"input": prompt}, budget)

    def resume(
        self,
        run: Run | str | int,
        *,
        budget: float | None = None,
        functions: Any = (),
        concurrency: int | None = None,
        wait: bool = True,
        progress: bool = True,
        executor: Any = None,
        replay_uncertain: bool | None = None,
    ) -> Run:
        """Does what is missing or failed, and pays only for what has no reply.

        Args:
            run: The run to go on with.
            budget: The new total, in USD.
            functions: The run's functions. A lab stores no code, so a new process gives them again.
            replay_uncertain: Whether typed questions whose outcome is unknown are sent again, as other requests
                always are. The other arguments are those of `run`.
        """
        self._store.require_writable("run")
        resumed = self.get_run(run)
        plan = stored_plan(
            self._store,
            runs.record(self._store, resumed.id),
            functions_by_name(functions),
            self._functions.get(resumed.id, {}),
            concurrency,
        )
        self._functions[resumed.id] = plan.functions
        replay = plan.kind != ASK if replay_uncertain is None else replay_uncertain
        launch = Launch(budget=budget, wait=wait, progress=progress, executor=executor, replay_uncertain=replay)
        launch.resume(self._store, resumed.id, plan)
        return resumed

    # Deciding

    def compare(
        self,
        runs: Any,
        *,
        baseline: Any,
        candidates: Sequence[str] | None = None,
        margin: float | None = None,
        grader: str | None = None,
        cluster: str | None = "auto",
        confidence: float | None = None,
        min_cases: int = 30,
        score_range: Range | Mapping[str, Range | None] | None = None,
        lower_is_better: bool | Mapping[str, bool] = False,
        labels: pd.DataFrame | None = None,
        latency: bool = False,
        guard: str | Sequence[str] | None = None,
        floor: float | None = None,
        count_tries: bool = True,
    ) -> Comparison:
        """Compares across runs of the same cases and graders.

        Args:
            runs: One run or several.
            baseline: A candidate of theirs, or a production or its name.
            candidates: The challengers to keep, by default all.
            margin, confidence: By default 0 and 0.95, or a race's own. The other options are those of `Run.compare`.
        """
        chosen = [self.get_run(run) for run in listed(runs)]
        if not chosen:
            raise InputError("There is nothing to compare. Give one run or several.")
        if isinstance(baseline, str) and all(baseline not in run.candidates for run in chosen):
            baseline = self._production(baseline) or baseline
        given = {
            "margin": margin,
            "grader": grader,
            "confidence": confidence,
            "score_range": score_range,
            "labels": labels,
        }
        options: dict[str, Any] = {option: value for option, value in given.items() if value is not None}
        options |= {"cluster": cluster, "min_cases": min_cases, "lower_is_better": lower_is_better, "latency": latency}
        options |= {"guard": guard, "floor": floor, "count_tries": count_tries}
        if len(chosen) == 1 and candidates is None:
            return chosen[0].compare(baseline, **options)
        return compare_runs([run._read() for run in chosen], baseline, options, candidates)

    def promote(self, comparison: Comparison, candidate: Any, *, to: str) -> Production:
        """Makes a candidate the next version of a production, or raises `PromotionRefused` with the reasons.

        Args:
            comparison: The evidence. It is computed again from the stored results, and kept with the version.
            candidate: One of its challengers.
            to: The production's name.

        Example:
            support = lab.promote(run.compare("big@gpu", margin=-0.02), "small@gpu", to="support")
        """
        if not isinstance(comparison, Comparison):
            raise PromotionRefused(promotion.NOT_THIS_LABS)
        promotion.promote(self._store, comparison._entrants, comparison.findings.options, candidate, to)
        return self.get_production(to)

    def roll_back(self, name: str | int) -> Production:
        """Returns the production `name` to the version that its current one replaced. Both stay on record."""
        name = self.get_production(name).name
        promotion.roll_back(self._store, name)
        return self.get_production(name)

    def route(self, model: str, *, sort: str = "quality", min_quality: float | None = None) -> pd.DataFrame:
        """A model's endpoints, in the order for your application to try them.

        They are those that name the model in `models=` or `price=`, and those on which a run has used it.

        Args:
            model: Its name, without an endpoint.
            sort: "price" puts the cheapest first, and an unknown price last. "quality" then reorders the measured
                ones, best first, among their own places.
            min_quality: Removes the endpoints measured below it, and never an unmeasured one.

        Columns:
            endpoint, quality: As in `Lab.quality`.
            price: Input plus output, in USD per million tokens.
        """
        return routing.route(self._store, model, sort, min_quality)

    def launcher(self) -> Launcher:
        """The widget for every step from connecting a server to a promotion, and back."""
        return Launcher(self)

    def _production(self, name: str) -> Production | None:
        return self.get_production(name) if name in promotions.names(self._store) else None

    def _plan(
        self,
        dataset: Any,
        candidates: Any,
        graders: Any,
        planning: Planning,
        kind: str = PLAIN,
    ) -> Plan:
        stored = self.get_dataset(dataset)
        cases = datasets.load(self._store, stored.id)
        if any(ends_in_answer(case.input) for case in cases):
            raise RunRefused(
                f"Inputs of {stored.name!r} end in the assistant's answer, which candidates would be sent. Make it "
                f"the reference: lab.add_dataset({stored.name!r}, lab.get_dataset({stored.id}).cases)."
            )
        return Plan(
            kind=kind,
            dataset=stored.id,
            hash=stored.hash,
            cases=cases,
            candidates=[self.get_candidate(candidate) for candidate in listed(candidates)],
            graders=graders if kind == RULES else graders_for(graders, cases),
            **planning,
        )

    def _rules_plan(
        self,
        dataset: Dataset | str | int,
        candidates: Any,
        judge: str | Rules,
        arms: Sequence[str] | None,
        committee: Committee | str | int | None,
        show: str | None,
        planning: Planning,
    ) -> Plan:
        grader = judge if isinstance(judge, Rules) else Rules(judge)
        if isinstance(committee, str | int) and committee not in named.forms(self._store, "candidates"):
            committee = self.get_workflow(committee)  # type: ignore[assignment]
        panel = None if committee is None else self.get_candidate(committee)
        entrants = arms_of([self.get_candidate(candidate) for candidate in listed(candidates)], arms, panel, show)
        return self._plan(dataset, entrants, [grader], planning, RULES)

    def _planning(
        self,
        concurrency: int | None,
        repeats: int,
        seed: int,
        reuse: Any,
        limit: int | None = None,
        *,
        batch: bool = False,
    ) -> Planning:
        sources = [self.get_run(run).id for run in listed(reuse)]
        directory = Directory.of(self._store)
        return Planning(
            directory=directory,
            repeats=repeats,
            seed=seed,
            concurrency=concurrency,
            reuse=sources,
            limit=limit,
            batch=batch,
        )

    def _start(self, plan: Plan, launch: Launch) -> int:
        def remember(run: int) -> None:
            self._functions[run] = plan.functions

        run = launch.start(self._store, plan, remember)
        self._functions.setdefault(run, plan.functions)
        return run

    def _view(self) -> View:
        history = self.runs
        production = self.promotions
        tables = {
            "Datasets": self.datasets[["id", "name", "cases", "updated"]],
            "Latest runs": history[["id", "name", "dataset", "status", "spent", "at_risk", "started_at"]].tail(5),
            "Production": production[production["current"]][["name", "version", "candidate"]],
        }
        facts = {"runs": f"{len(history):,}", "spent": spending(*runs.total_spend(self._store), None)}
        filled = {caption: table for caption, table in tables.items() if len(table)}
        return View(f"Lab {self.path.name}", "read-only" if self.read_only else "", facts, filled)


def _confirmed(confirm: str | None, what: str) -> None:
    if confirm != "delete":
        raise InputError(f'This would delete {what}. To go ahead, give confirm="delete".')


def _check_storable(name: str, producer: Producer) -> None:
    if not isinstance(producer, Workflow | Committee) or producer.code is not None:
        raise InputError(
            f"{name!r} cannot be saved: a lab keeps only models and workflows, and no function. "
            "Give it to a run directly."
        )
