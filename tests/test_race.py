"""Races through the lab. Their error rates and savings are in test_race_rule.py."""

import asyncio
import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from provider import completion
from scipy.stats import norm
from simulations import race_grid as grid

import evalkit as ek
from evalkit.cli import main
from evalkit.engine.plan import shuffled

ACCURACIES = {"base": 0.7, "poor": 0.55, "same": 0.7, "best": 0.82}


@pytest.fixture
def race(served, provider, numbers):
    rng = np.random.default_rng(3)
    difficulty = rng.normal(size=1000)
    for name, accuracy in ACCURACIES.items():
        right = difficulty + 0.45 * rng.normal(size=1000) < np.hypot(1, 0.45) * norm.ppf(accuracy)
        provider.models[name] = lambda seen, right=right: seen.prompt if right[int(seen.prompt)] else "no"
    numbers(1000)

    def start(*names, lab=served, **options):
        candidates = [ek.Candidate(f"{name}@paid", name=name, max_tokens=5) for name in names or ACCURACIES]
        return lab.race("numbers", candidates, **{"baseline": "base", "graders": ek.Exact(), "budget": 1} | options)

    return start


def test_a_race_finds_the_winner_early_and_can_be_promoted_from(served, provider, race):
    run = race()
    assert (run.status, run.winner) == ("completed", "best")
    assert len(provider.seen) == len(run.results) < 4000 / 4
    assert set(run.results["status"]) == {"scored"}
    assert run.compare().table["promotable"].to_dict() == {"poor": False, "same": False, "best": True}
    assert run.compare()["best"].low < ek.compare(run.results, baseline="base")["best"].low
    assert served.promote(run.compare(), "best", to="answers").version == 1
    with pytest.raises(ek.InputError, match="race was run for"):
        run.compare("poor")


def test_models_with_default_settings_are_asked_for_exactly_the_cases_that_the_rule_asks_for(served, provider, numbers):
    scores = grid.shared_difficulty([0.84, 0.82, 0.75, 0.6], 600, np.random.default_rng(2))

    async def answer(seen):
        await asyncio.sleep(int(seen.prompt) % 5 / 1000)  # so that replies overtake each other
        return seen.prompt if scores[int(seen.model), int(seen.prompt)] else "no"

    provider.models |= dict.fromkeys("01234", answer)
    run = served.race(numbers(600), [f"{row}@paid" for row in "01234"], baseline="0@paid", graders=ek.Exact(), budget=9)
    order = shuffled(600, seed=0)
    rule = grid.race(scores[:, order])
    assert run.winner == f"{rule.winner}@paid" and len(set(rule.given)) > 2
    for row, given in enumerate(rule.given):
        assert sorted(int(seen.prompt) for seen in provider.asked(str(row))) == sorted(order[:given])


def test_a_race_with_no_better_candidate_has_no_winner(race):
    run = race("base", "poor")
    assert (run.status, run.winner) == ("completed", None) and len(run.results) < 400


def test_a_stopped_race_obeys_its_budget_promotes_nothing_and_resumes_to_the_same_end(served, provider, race, tmp_path):
    served.copy_to(tmp_path / "other")
    whole = race(lab=ek.Lab(tmp_path / "other"))
    provider.seen.clear()
    run = race(budget=whole.cost * 0.9)
    assert (run.status, run.winner) == ("stopped", None) and run.cost <= whole.cost * 0.9
    assert not run.compare().table["promotable"].any()
    assert ek.Lab(served.path).resume(run.id, budget=1).winner == "best"
    pd.testing.assert_frame_equal(
        run.compare().table.drop(columns="reason"), whole.compare().table.drop(columns="reason")
    )
    assert len(provider.seen) == len(whole.results)


def test_a_race_feeds_neither_regressions_nor_quality(served, race):
    race()
    assert served.quality.empty
    assert served.run("numbers", ek.Candidate("poor@free", name="best"), graders=ek.Exact()).regressions.empty


def test_a_race_ends_with_its_baseline_and_goes_on_without_a_dead_challenger(provider, race):
    run = race("base", "best", "unknown")
    assert (run.status, run.winner) == ("failed", "best")
    del provider.models["base"]
    provider.seen.clear()
    run = race("base", "best")
    assert (run.status, run.winner) == ("failed", None) and len(provider.seen) <= 80


def test_a_candidate_that_is_worse_on_another_grader_does_not_win(lab, numbers):
    candidates = [ek.Recorded(["1"] * 200, name="base"), ek.Recorded([f"it is {n}" for n in range(200)], name="wordy")]
    graders = [ek.Numeric(), ek.Regex(r"^\d+$")]
    assert lab.race(numbers(200), candidates, baseline="base", graders=graders[:1]).winner == "wordy"
    assert lab.race("numbers", candidates, baseline="base", graders=graders).winner is None


def test_the_baselines_stored_results_cost_nothing(served, provider, race):
    stored = served.run("numbers", ek.Candidate("base@paid", name="base", max_tokens=5), graders=ek.Exact(), budget=1)
    provider.seen.clear()
    run = race(reuse=stored, seed=5)
    assert run.winner == "best" and "base" not in {seen.model for seen in provider.seen}
    assert run.cost == pytest.approx(run.outputs.query("candidate != 'base'")["cost"].sum())


def test_a_leader_that_outran_the_baseline_misses_no_score(lab, numbers):
    rights = {"base": 3, "good": 9, "close": 9}
    candidates = [
        ek.Recorded([str(n) if (n + at) % 10 < right else "no" for n in range(600)], name=name)
        for at, (name, right) in enumerate(rights.items())
    ]
    run = lab.race(numbers(600), candidates, baseline="base", graders=ek.Exact())
    given = run.outputs["candidate"].value_counts()
    assert run.compare()[run.winner].n == given["base"] < given[run.winner]


@pytest.mark.parametrize("over", [False, True])
def test_a_race_of_the_dropping_rule_keeps_its_verdict_or_goes_on_from_where_it_stood(served, provider, race, over):
    run = race(budget=0.0001)
    # As that rule left a race: everyone still in it at one look, here with no winner where today's rule finds one.
    outcome = {"planned": [60, 40, 60, 60], "over": over, "winner": None, "dropped": {"poor": "trailing"}}
    outcome["boundaries"] = dict.fromkeys(["poor", "same", "best"], 1e-9)
    with closing(sqlite3.connect(served.path / "lab.sqlite")) as connection, connection:
        connection.execute(
            "UPDATE runs SET outcome = ?, plan = json_remove(plan, '$.options.goal')",
            [json.dumps(outcome | {"over": False})],
        )
    served.resume(run.id, budget=1)
    assert run.winner == "best" and len(provider.seen) == len(run.results)
    assert (run.outputs["candidate"].value_counts()[list(ACCURACIES)] >= outcome["planned"]).all()
    if over:
        with closing(sqlite3.connect(served.path / "lab.sqlite")) as connection, connection:
            connection.execute("UPDATE runs SET outcome = ?, status = 'stopped'", [json.dumps(outcome)])
        provider.seen.clear()
        assert served.resume(run.id).winner is None and len(run.results) == 220 and not provider.seen


@pytest.fixture
def priced(served, provider, numbers):
    """Five models at 90%, except that the cheapest is at 60%. A reply costs $0.00002 times the model's price."""
    prices = {"tiny": 1, "small": 2, "medium": 5, "big": 10, "huge": 20}
    for name, price in prices.items():
        served.add_endpoint(name, provider.url, price=ek.Price(input=price, output=2 * price))
        provider.models[name] = lambda seen: (
            seen.prompt if int(seen.prompt) % 10 < (6 if seen.model == "tiny" else 9) else "no"
        )
    numbers(1000)
    return [f"{name}@{name}" for name in prices]


def test_the_cheapest_that_is_good_enough_wins_and_says_what_it_saves(served, priced):
    stored = served.run("numbers", "big@big", graders=ek.Exact(), budget=1)
    run = served.race(
        "numbers", priced, baseline="big@big", goal="cheapest", graders=ek.Exact(), budget=1, reuse=stored
    )
    assert (run.winner, run.plan["options"]["margin"]) == ("small@small", -0.02)
    assert run.saving == pytest.approx(0.16) and "It saves $0.16 on 1,000 outputs" in " ".join(repr(run).split())
    assert run.outputs["candidate"].value_counts()[["medium@medium", "huge@huge"]].tolist() == [20, 20]
    assert run.compare().table["promotable"].sum() == 1 and "cost no less" in run.compare()["huge@huge"].reason
    assert served.promote(run.compare(), run.winner, to="answers").version == 1


def test_a_warm_cache_does_not_choose_the_cheapest(served, provider, priced):
    def from_the_cache(seen, answer=provider.models["medium"]):
        reply = completion(answer(seen), input_tokens=20, output_tokens=0)
        reply["usage"]["prompt_tokens_details"] = {"cached_tokens": 20}
        return reply

    provider.models["medium"] = from_the_cache
    served.add_endpoint("medium", provider.url, price=ek.Price(input=5, output=10, cached_input=0.5))
    run = served.race("numbers", priced, baseline="big@big", goal="cheapest", graders=ek.Exact(), budget=1)
    billed = run.outputs.groupby("candidate")["cost"].mean()
    assert billed["medium@medium"] < billed["small@small"]
    assert (run.winner, run.saving) == ("small@small", pytest.approx(0.16))


@pytest.mark.parametrize("through_a_function", [False, True])
def test_the_price_of_reused_replies_does_not_choose_the_cheapest(served, provider, priced, through_a_function):
    def asks_small(case, gateway):
        return gateway.chat("small@small", [{"role": "user", "content": case.input}])["content"]

    candidates = [asks_small if through_a_function else "small@small", "medium@medium", "big@big"]
    options = {"baseline": "big@big", "goal": "cheapest", "graders": ek.Exact(), "budget": 1}
    before = served.race("numbers", candidates, **options)
    assert before.saving == pytest.approx(0.16)
    served.add_endpoint("small", provider.url, price=ek.Price(input=8, output=16))
    provider.seen.clear()
    after = served.race("numbers", candidates, reuse=before, **options)
    assert (after.winner, after.saving) == ("medium@medium", pytest.approx(0.10)) and not provider.asked("small")


def test_a_field_is_estimated_as_the_sum_of_its_candidates_and_cases(served, priced):
    inputs = ["a", "b", "long " * 300, "c", "wide " * 300]
    field = [*priced[:2], ek.Candidate(priced[1], name="briefed", system="Be brief. " * 50)]
    whole = served.estimate(served.add_dataset("whole", inputs), field, graders=ek.Exact("a")).table.set_index(
        "candidate"
    )
    singles = [served.add_dataset(f"case {at}", [text]) for at, text in enumerate(inputs)]
    parts = pd.concat(
        served.estimate(single, candidate, graders=ek.Exact("a")).table for candidate in field for single in singles
    )
    pd.testing.assert_frame_equal(whole, parts.groupby("candidate", sort=False).sum(), atol=0, rtol=1e-9)


def test_the_command_races_for_the_cheapest(served, priced, capsys):
    line = "run race --dataset numbers --baseline big@big --candidate small@small --grader exact --goal cheapest"
    assert not main([*line.split(), "--budget", "1", "--yes", "--json", "--lab", str(served.path)])
    shown = json.loads(capsys.readouterr().out)
    assert (shown["winner"], shown["saving"]) == ("small@small", pytest.approx(0.16))


def test_nothing_dearer_or_unpriced_wins_for_cheapest(served, priced):
    options = {"goal": "cheapest", "graders": ek.Exact(), "budget": 1}
    run = served.race("numbers", ["huge@huge", lambda case: case.input], baseline="big@big", **options)
    assert (run.winner, run.saving, len(run.outputs)) == (None, None, 60)
    with pytest.raises(ek.InputError, match="which is free"):
        served.race("numbers", "big@big", baseline="big@free", **options)
    with pytest.raises(ek.InputError, match="'best' or 'cheapest'"):
        served.race("numbers", "tiny@tiny", baseline="big@big", **options | {"goal": "cheap"})
