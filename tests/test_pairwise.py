"""Pairwise judging in both orders, and the judge's biases."""

import json
import re

import pytest
from provider import completion, error

import evalkit as ek

GRADER = ek.Pairwise("judge@free", "Which is better?", against="old")


def judge(choose):
    """A judge from a function of the two outputs, in the order shown."""

    def reply(seen):
        first, second = re.findall(r"<output_[ab]-\w+>\n(.*?)\n</", seen.prompt, re.S)
        return json.dumps({"reason": "so", "winner": choose(first, second)})

    return reply


FAIR = judge(lambda first, second: "A" if "good" in first else "B" if "good" in second else "tie")


def duel(lab, pairs, grader=GRADER, distinct=100):
    cases = lab.add_dataset(
        "set", [{"input": f"Q{n % distinct}", "new": new, "old": old} for n, (new, old) in enumerate(pairs)]
    )
    return lab.run(cases, [ek.Recorded("new"), ek.Recorded("old")], graders=[grader])


def test_both_orders_are_asked_and_the_rival_scores_a_half(served, provider):
    provider.models["judge"] = FAIR
    results = duel(served, [("good", "bad"), ("bad", "good"), ("so", "so so")]).results
    assert list(results["score"]) == [1, 0, 0.5, 0.5, 0.5, 0.5]
    assert results["detail"][0] == {"shown_first": "win", "shown_second": "win", "length": 4, "other_length": 3}
    assert len(provider.seen) == 6
    assert not any(re.search(r"\b(new|old)\b", seen.prompt) for seen in provider.seen)


def test_the_rival_runs_first_and_a_winner_is_promoted(served, provider, numbers):
    provider.models |= {"judge": FAIR, "new": lambda seen: "good", "old": lambda seen: "bad"}
    old = ek.Candidate("old@free", name="old")
    run = served.run(numbers(40), ["new@free", old], graders=[ek.Pairwise("judge@free", "Better?", against=old)])
    comparison = run.compare("old")
    assert comparison["new@free"].delta == 0.5
    assert served.promote(comparison, "new@free", to="answers").version == 1


def test_a_race_is_refused_since_it_does_not_run_the_rival_first(served, numbers):
    with pytest.raises(ek.InputError, match="pairwise"):
        served.race(numbers(100), ["new@free", ek.Candidate("old@free", name="old")], baseline="old", graders=[GRADER])


def test_a_judge_that_picks_the_first_gives_no_advantage_and_is_found_out(served, provider):
    provider.models["judge"] = judge(lambda first, second: "a")
    run = duel(served, [("good", "bad")] * 30)
    assert set(run.results["score"]) == {0.5}
    (row,) = run.bias.itertuples()
    assert (row.candidate, row.pairs, row.consistent, row.first_wins, row.longer_wins) == ("new", 30, 0, 1, 0.5)
    assert 0.5 < row.first_low < 1
    three, repeated = (duel(served, [("good", "bad")] * size, distinct=3).bias["first_low"][0] for size in (3, 30))
    assert three == repeated < 0.5


def test_a_judge_that_picks_the_longer_is_found_out(served, provider):
    provider.models["judge"] = judge(lambda first, second: "A" if len(first) > len(second) else "B")
    (row,) = duel(served, [("long", "s"), ("s", "long"), ("same", "same")] * 15).bias.itertuples()
    assert (row.pairs, row.consistent, row.first_wins, row.longer_wins) == (30, 1, 0.5, 1)
    assert row.longer_low > 0.5


def test_blank_and_equal_outputs_are_decided_with_no_call(served, provider):
    results = duel(served, [("\u200b", "bad"), ("bad", " "), ("\u2800", "\u200b"), ("same", "same")]).results
    assert list(results["score"][:4]) == [0, 1, 0.5, 0.5]
    assert results["reason"][0] == "empty_candidate"
    assert provider.seen == []
    assert served.get_run(1).bias.empty


@pytest.mark.parametrize(
    "reply", ["A", '{"winner": "A or B"}', '{"reason": "A"}', completion('{"winner": "A"}', finish_reason="length")]
)
def test_one_unreadable_order_leaves_no_score(served, provider, reply):
    provider.models["judge"] = lambda seen: FAIR(seen) if '"A"' in FAIR(seen) else reply
    assert duel(served, [("good", "bad")]).results["status"][0] == "unreadable"


def test_a_rival_that_failed_is_no_win_and_resume_mends_it(served, provider, numbers):
    provider.models |= {"judge": FAIR, "new": lambda seen: "bad", "old": lambda seen: error(400)}
    run = served.run(numbers(1), ["new@free", ek.Candidate("old@free", name="old")], graders=[GRADER])
    assert list(run.results["status"]) == ["grader_error", "request_error"]
    provider.models["old"] = lambda seen: "good"
    assert list(served.resume(run).results["score"]) == [0, 0.5]


def test_without_a_rival_the_other_output_column_is_judged(served, provider):
    provider.models["judge"] = FAIR
    rows = [{"input": "Q", "mt": "good", "other_output": "bad"}, {"input": "Q", "mt": "good"}]
    run = served.run(served.add_dataset("set", rows), ek.Recorded("mt"), graders=[ek.Pairwise("judge@free", "Best?")])
    assert list(run.results["status"]) == ["scored", "grader_error"]
    assert run.results["score"][0] == 1


@pytest.mark.parametrize(("against", "message"), [(None, "nothing to compare with"), ("odl", "'odl'")])
def test_a_missing_rival_is_refused(served, against, message):
    with pytest.raises(ek.EvalkitError, match=message):
        duel(served, [("a", "b")], ek.Pairwise("judge@free", "Best?", against=against))


@pytest.mark.slow
def test_a_local_judge_is_read_by_token_probability(lab):
    pytest.importorskip("transformers")
    texts = ("Paris is the capital of France.", "Bananas are yellow.")
    grader = ek.Pairwise("google/flan-t5-base@local", "It names the capital of France.", against="old")
    ahead, behind = duel(lab, [texts, texts[::-1]], grader, distinct=1).results["score"][:2]
    assert ahead > 0.5
    assert ahead + behind == pytest.approx(1, abs=1e-3)
