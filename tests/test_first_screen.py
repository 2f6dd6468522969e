"""What reports and displays say first, and how they round."""

import json
import re

import lxml.html
import pandas as pd
import pytest

import evalkit as ek
from evalkit.display.table import Grid


def scores(cost=None, n=600, **right):
    """Each candidate is right on the cases for which its function holds."""
    rows = [
        {"candidate": name, "case_id": case, "score": float(holds(case)), "topic": ["time", "money", "food"][case % 3]}
        for name, holds in right.items()
        for case in range(n)
    ]
    table = pd.DataFrame(rows)
    return table.assign(cost=table["candidate"].map(cost)) if cost else table


def usually(case):
    return bool(case % 10)


def page_of(subject, folder):
    return lxml.html.parse(subject.report(folder / "report.html")).getroot()


def answer(page):
    return {part.findtext("dt"): part.findtext("dd") for part in page.xpath("//dl/div")}


def test_the_cheaper_of_two_equal_candidates_comes_first(tmp_path):
    cost = {"old": 0.01, "dear": 0.005, "cheap": 0.001}
    table = scores(cost, old=usually, dear=lambda case: usually(case) or case == 0, cheap=usually)
    page = page_of(ek.compare(table, baseline="old", margin=-0.05), tmp_path)
    said = answer(page)
    assert page.findtext(".//h1") == "Switch from old to cheap"
    assert said["Cost"] == "It saves 90%: $1.00 for 1,000 outputs, against $10.00."
    assert said["Risk"].startswith("It did worse on 0 of 600 cases. Overall it could be up to 0.0")
    assert said["Or dear"].startswith("It saves 50%")


def test_a_clearly_better_candidate_comes_before_a_cheaper_one(tmp_path):
    table = scores({"old": 0.01, "best": 0.02, "cheap": 0.001}, old=usually, best=lambda case: True, cheap=usually)
    page = page_of(ek.compare(table, baseline="old", margin=-0.05), tmp_path)
    assert page.findtext(".//h1") == "Switch from old to best"
    assert answer(page)["Cost"].startswith("It costs 100% more")


def test_keep_stands_over_nothing_green(tmp_path):
    comparison = ek.compare(scores(old=lambda case: case % 2, new=usually), baseline="old", floor=0.95)
    page = page_of(comparison, tmp_path)
    assert (comparison["new"].verdict, page.findtext(".//h1")) == ("improvement", "Keep old: new is not promotable")
    assert answer(page) == {"Why not new": "It is not shown to reach the score of 0.95 that was asked for."}
    assert not page.xpath("//*[@class='findings']//*[contains(@class, 'ek-good')]")
    assert [text.get_text() for text in comparison.plot().texts] == ["not promotable"]


def test_quality_is_given_in_figures_and_no_open_gap_is_called_small(tmp_path):
    table = scores(n=40, old=lambda case: case >= 12, new=lambda case: case < 32)
    said = answer(page_of(ek.compare(table, baseline="old", margin=-0.3), tmp_path))
    assert said["Quality"] == "It is not clearly better or worse: 0.800 against 0.700."
    said = answer(page_of(ek.compare(scores(old=usually, new=lambda case: case % 2), baseline="old"), tmp_path))
    assert said == {"Why not new": "It scores worse: 0.500 against 0.900."}


def test_a_loss_on_another_grader_lies_within_its_interval():
    first, second = scores(old=usually, new=usually), scores(old=usually, new=lambda case: case % 2)
    table = pd.concat([first.assign(grader="first"), second.assign(grader="second")])
    reason = ek.compare(table, baseline="old", grader="first")["new"].reason
    gap, least, most = map(float, re.search(r"worse on second by (\S+) \((\S+) to (\S+)\)", reason).groups())
    assert 0 < least < gap < most


def test_a_comparison_reports_its_slices(tmp_path):
    table = scores(old=usually, new=lambda case: case % 3 > 0 or case > 90)
    rows = page_of(ek.compare(table, baseline="old"), tmp_path).xpath("//section[h2='Slices']//tbody/tr")
    assert [row[1].text_content() for row in rows] == ["time", "money", "food"]


def test_a_baseline_without_scores_is_not_met_with_more_cases():
    table = scores(n=100, old=usually, new=usually)
    reason = ek.compare(table.assign(score=table["score"].where(table["candidate"] == "new")), baseline="old")[
        "new"
    ].reason
    assert "Most cases lack a score for the baseline" in reason
    assert "more cases" not in reason


def test_a_run_crowns_neither_a_lone_score_nor_a_lead_within_noise(lab, tmp_path):
    def right_below(limit):
        return ek.Candidate(lambda case: "a" if int(case.input) < limit else "b", name=f"below {limit}")

    def once(case):
        return {"0": "a"}[case.input]

    cases = lab.add_dataset("some", [{"input": str(n), "expected": "a"} for n in range(100)])
    run = lab.run(cases, [once, right_below(14), right_below(15)], graders=[ek.Exact()], progress=False)
    page = page_of(run, tmp_path)
    assert page.findtext(".//h1") == (
        "No clear leader on exact: below 15 has 0.150 and below 14 0.140; too few scores for once"
    )


def test_a_meta_evaluation_crowns_only_a_clear_and_complete_lead(tmp_path):
    gold = pd.DataFrame({"id": range(300), "label": ["pass", "fail"] * 150})

    def wrong_on(ids):
        return gold.assign(
            label=gold["label"].mask(gold["id"].isin(ids), gold["label"].map({"pass": "fail", "fail": "pass"}))
        )

    def headline(**checkers):
        return page_of(ek.meta_evaluate(gold, checkers), tmp_path).findtext(".//h1")

    fair = wrong_on(range(30))
    assert headline(few=gold[:5], fair=fair) == "Against people, fair has accuracy 0.900; too few scores for few"
    assert headline(fair=fair, near=wrong_on(range(50, 82))).startswith("No checker is clearly closest")
    assert headline(fair=fair, poor=wrong_on(range(120))) == "Closest to people: fair, with accuracy 0.900"


def test_a_meta_evaluation_names_its_gold_set_and_judge(served, provider, tmp_path):
    spans = [{"start": 0, "end": 3, "severity": "major", "category": "accuracy"}]
    items = [{"id": n, "input": "Hi", "output": f"bad {n}", "errors": spans[: n % 2]} for n in range(4)]
    gold = served.add_gold("people", items)
    provider.models["judge"] = lambda seen: '{"reason": "fine", "score": 1}'
    measured = served.meta_evaluate(gold, ek.Judge("judge@free", "Is it kind?"), progress=False)
    for subject in (measured, ek.meta_evaluate(gold, pd.DataFrame({"id": range(4), "score": [1, 0, 1, 0]}))):
        assert f"hash of the gold set {gold.hash}" in page_of(subject, tmp_path).text_content()
    (recipe,) = page_of(measured, tmp_path).xpath("//section[h2='How to reproduce']//table")
    assert all(part in recipe.text_content() for part in ("Is it kind?", "judge@free"))
    assert "“bad” major accuracy" in page_of(gold, tmp_path).get_element_by_id("data").text
    served.delete_run(measured.run, confirm="delete")
    assert gold.hash in page_of(measured, tmp_path).text_content()


@pytest.mark.parametrize(("questions", "title"), [(30, "Answers"), (70, "Answers to the first 60 of 70 questions")])
def test_answers_are_shown_with_their_questions_and_levels(served, provider, questions, title, tmp_path):
    question = {"type": "score", "instructions": "How angry?", "criteria": ["calm", "cross", "furious"]}
    asked = {f"q{n}": question for n in range(questions)}
    provider.models["asked"] = lambda seen: json.dumps(dict.fromkeys(asked, 2))
    answers = served.ask([{"case_id": "a", "state": "Late again!"}], asked, evaluator="asked@free", progress=False)
    (row, *_) = page_of(answers, tmp_path).xpath("//section[h2='Answers']//tbody/tr")
    assert [cell.text_content() for cell in row[:3]] == ["q0", "How angry?", "2: furious"]
    assert answers.plot().get_title("left") == title


def test_rounding_never_says_all_or_none():
    table = scores({"old": 0.01, "new": 0.00002}, n=2500, old=lambda case: case > 9, new=lambda case: case > 0)
    reason = ek.compare(table, baseline="old", margin=-0.05)["new"].reason
    assert "it has 0.9996 against the baseline's 0.9960" in reason
    assert "The difference is +0.0036" in reason
    assert "It costs 99.8% less" in reason


@pytest.mark.parametrize("margin", [0.0, -0.01])
def test_a_bound_keeps_its_side_of_the_margin(margin):
    table = scores(old=usually, new=usually)
    low = ek.compare(table, baseline="old", score_range=(-1, 2))["new"].low
    table.loc[table["candidate"] == "new", "score"] += margin - low - 0.00002
    verdict = ek.compare(table, baseline="old", score_range=(-1, 2), margin=margin)["new"]
    assert float(re.search(r"interval (\S+) to", verdict.reason)[1]) < margin


def test_each_number_in_a_table_is_rounded_by_its_own_size():
    table = pd.DataFrame({"mean": [2 / 3, 100, 2499 / 2500], "delta": [0.1, 12, -0.0002]})
    assert Grid(table).text(80).split()[2:] == ["0.667", "+0.100", "100.0", "+12.00", "0.9996", "-0.00020"]


def test_money_has_three_digits_or_cents_whatever_stands_beside_it():
    table = pd.DataFrame({"cost": [1234.5, 6, 0.9999, 0.072949, 0.00002, 0]})
    assert Grid(table).text(80).split()[1:] == ["$1,234.50", "$6.00", "$1.00", "$0.0729", "$0.00002", "$0.00"]


def test_estimates_and_stops_round_as_tables_do(served, numbers):
    estimate = served.estimate(numbers(600), "echo@paid", graders=ek.Exact())
    assert f"a margin of {estimate.smallest_margin:.3f}." in " ".join(repr(estimate).split())
    run = served.run(numbers(9, "few"), "echo@paid", graders=ek.Exact(), budget=0.00001, progress=False)
    assert run.stop_reason.startswith("The budget of $0.00001 does not cover")
