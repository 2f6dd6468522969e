import json
import random

import lxml.html
import pandas as pd
import pytest
from browser import browser, requests_for, stop_in_firefox

import evalkit as ek

HOSTILE = "</script></td><img src=x onerror=alert(1)><!--<script>{{ 7*7 }} $\\frac$"
ARABIC = "مرحبا بالعالم 123."


def old(case):
    return f"the answer is {case.expect if int(case.input) < 30 else 'unknown'}"


def new(case):
    if case.input == "0":
        raise ValueError("out of ideas")
    return f"the answer is {case.expect if case.input != '1' else 'Zürich'}"


@pytest.fixture
def run(lab):
    """Of 50 cases, `new` wins the last 20, loses case 1 and has an error on case 0."""
    cases = [{"id": f"c{n}", "input": str(n), "expected": f"n{n}", "expect": f"n{n}"} for n in range(50)]
    return lab.run(lab.add_dataset("quiz", cases), [old, new], graders=[ek.Contains()], progress=False)


@pytest.fixture
def rules(served, provider):
    def judge(seen):
        found = [("r1", "pass", "it is kind"), ("r2", "fail", "it rambles")]
        return json.dumps({"verdicts": [dict(zip(("id", "verdict", "reason"), each, strict=True)) for each in found]})

    provider.models["judge"] = judge
    cases = served.add_dataset("rules", [{"input": "Hi", "rules": ["Be kind.", "Be brief."]}])
    return lambda **options: served.verify_rules(cases, "echo@free", judge="judge@free", progress=False, **options)


def reported(subject, folder):
    """A report's headline, and the text of its sections by heading."""
    page = lxml.html.parse(subject.report(folder / "report.html")).getroot()
    sections = {part.find("h2").text_content().strip(): part.text_content() for part in page.iter("section")}
    return page.findtext(".//h1"), {heading: " ".join(text.split()) for heading, text in sections.items()}


def visit(seen, subject, folder):
    seen.page.goto(subject.report(folder / "report.html").as_uri())
    seen.page.wait_for_selector("article")
    return seen.page


def ids(page):
    return page.locator("article h3 > bdi").all_inner_texts()


def test_a_comparison_reads_as_a_decision_memo(run, tmp_path):
    comparison = run.compare("old")
    headline, sections = reported(comparison, tmp_path)
    assert headline == "Switch from old to new"
    order = ["new promotable", "Scores", "Regressions", "Spend", "What is missing", "How to reproduce", "Cases"]
    assert list(sections) == order
    assert comparison["new"].reason in sections["new promotable"]
    assert "new contains request_error 1 ValueError: out of ideas" in sections["What is missing"]
    assert run.dataset.hash in sections["How to reproduce"]
    assert reported(run.compare("new"), tmp_path)[0] == "Keep new: old is not promotable"


def test_a_run_reports_its_lead_and_its_regressions(lab, run, tmp_path):
    assert reported(run, tmp_path)[0] == "new leads with 0.980 on contains, but scores are missing"
    worse = lab.run("quiz", ek.Candidate(lambda case: "", name="old"), graders=[ek.Contains()], progress=False)
    assert "old contains 0.600 0.000 -0.600 yes 1" in reported(worse, tmp_path)[1]["Regressions"]


def test_spend_is_reported_by_model(served, numbers, tmp_path):
    run = served.run(numbers(10), "echo@paid", graders=[ek.Exact()], budget=1, progress=False)
    assert "echo paid 10 100 50 $0.0002" in reported(run, tmp_path)[1]["Spend"]


def test_runs_with_nothing_scored_still_have_reports(served, numbers, tmp_path):
    options = {"graders": [ek.Exact()], "progress": False}
    headline, sections = reported(served.run(numbers(3), "absent@free", **options), tmp_path)
    assert (headline, "3 of 3" in sections["What is missing"]) == ("Nothing has been scored", True)
    race = served.race(numbers(3), "absent@free", baseline="gone@free", **options)
    assert reported(race, tmp_path)[0] == "Keep gone@free: absent@free is not promotable"


def test_a_comparison_outlives_its_run(lab, run, tmp_path):
    comparison = run.compare("old")
    lab.delete_run(run, confirm="delete")
    assert reported(comparison, tmp_path)[0] == "Switch from old to new"


def test_rules_runs_are_reported_with_one_arm_or_several(rules, tmp_path):
    headline, sections = reported(rules(), tmp_path)
    assert (headline, "Be brief. 1 1" in sections["Failures of the most failed rules"]) == (
        "Showing the rules fixed 0 and broke 1 of 2 rules",
        True,
    )
    assert reported(rules(arms=["shown"]), tmp_path)[0] == "shown scores 0.000 on rules"


def test_a_report_needs_an_html_name(run, tmp_path):
    with pytest.raises(ek.InputError, match=r"ends in \.html"):
        run.report(tmp_path / "cases.csv")


@pytest.mark.slow
def test_cases_can_be_filtered_searched_and_reached_by_keyboard(run, tmp_path):
    with browser() as seen:
        page = visit(seen, run.compare("old"), tmp_path)
        assert page.inner_text("#count") == "Cases 1 to 20 of 50"
        page.select_option("#outcome", "won")
        assert ids(page) == [f"c{n}" for n in range(30, 50)]
        page.select_option("#outcome", "lost")
        assert ids(page) == ["c1"]
        assert (page.inner_text("del"), page.inner_text("ins")) == ("n1", "Zürich")
        page.select_option("#baseline", "new")
        assert len(ids(page)) == 20
        page.select_option("#outcome", "")
        page.select_option("#status", "request_error")
        assert (ids(page), "out of ideas" in page.inner_text("article")) == (["c0"], True)
        page.select_option("#candidate", "old")
        assert page.inner_text("#count") == "No case matches."

        page = visit(seen, run, tmp_path)
        page.keyboard.type("nnjjk")
        assert (ids(page)[0], page.inner_text("article:focus h3 > bdi")) == ("c40", "c41")
        page.keyboard.type("/ZÜRICH")
        assert ids(page) == ["c1"]
    assert (seen.errors, set(seen.requests)) == ([], set(requests_for(tmp_path / "report.html")))


@pytest.mark.slow
def test_hostile_and_right_to_left_text_on_a_phone(lab, tmp_path):
    outputs = {HOSTILE: HOSTILE, "constructor": ARABIC, "語" * 200: "x" * 30_000 + "\x07"}
    cases = lab.add_dataset(HOSTILE, [{"id": HOSTILE, "input": HOSTILE, "expected": HOSTILE, HOSTILE: HOSTILE}])
    candidates = [ek.Candidate(lambda case, text=text: text, name=name) for name, text in outputs.items()]
    run = lab.run(cases, candidates, graders=[ek.Exact(name=HOSTILE + "!")], name=HOSTILE, progress=False)
    with browser(width=360, height=700) as seen:
        for subject in (run, run.compare(HOSTILE)):
            page = visit(seen, subject, tmp_path)
            assert page.locator(".output").all_text_contents() == [HOSTILE, ARABIC, "x" * 30_000 + "␇"]
            assert page.locator(".output:dir(rtl)").all_text_contents() == [ARABIC]
            assert HOSTILE in page.inner_text("h1")
            assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert (seen.errors, set(seen.requests)) == ([], set(requests_for(tmp_path / "report.html")))


@pytest.mark.slow
def test_the_page_refuses_the_network(run, provider, tmp_path):
    ask = "url => fetch(url, {method: 'POST', mode: 'no-cors', body: '{}'}).then(() => 'sent', () => 'refused')"
    with browser() as seen:
        assert visit(seen, run, tmp_path).evaluate(ask, provider.url) == "refused"
    assert not provider.seen
    stop_in_firefox("read the browser's own console messages")
    assert "Content Security Policy" in seen.errors[0]


@pytest.mark.slow
def test_rules_checkers_and_foreign_tables_have_their_cases(rules, tmp_path):
    gold = pd.DataFrame({"id": ["a", "b", "c"], "label": ["pass", "fail", "fail"]})
    meta = ek.meta_evaluate(gold, gold.assign(label=["pass", "pass", None]))
    foreign = pd.DataFrame({"candidate": [1, 1, 2, 2], "case_id": [7, 8, 7.0, 8], "score": [0.2, 0.2, 0.1, None]})
    with browser() as seen:
        lines = visit(seen, rules(), tmp_path).locator(".pane").first.locator(".rule").all_inner_texts()
        assert [line.split("\n") for line in lines] == [
            ["pass", "Be kind.", "it is kind"],
            ["fail", "Be brief.", "it rambles"],
        ]
        page = visit(seen, meta, tmp_path)
        for status, expected in [("agrees", "a"), ("disagrees", "b"), ("no score", "c")]:
            page.select_option("#status", status)
            assert ids(page) == [expected]
        page = visit(seen, ek.compare(foreign, baseline=1, lower_is_better=True), tmp_path)
        page.select_option("#outcome", "won")
        assert ids(page) == ["7"]
    assert not seen.errors


@pytest.mark.slow
def test_ten_thousand_cases_fit_in_five_megabytes(lab, tmp_path):
    draw = random.Random(0)
    cases = [{"input": str(n), "expected": "a", **{c: draw.randbytes(60).hex() for c in "xyz"}} for n in range(10_000)]
    outputs = [ek.Recorded(column) for column in "xyz"]
    run = lab.run(lab.add_dataset("big", cases), outputs, graders=[ek.Contains()], progress=False)
    with browser() as seen:
        page = visit(seen, run, tmp_path)
        assert page.inner_text("#count") == "Cases 1 to 20 of 10,000"
        page.fill("#search", cases[-1]["z"])
        assert ids(page) == ["10000"]
    assert (tmp_path / "report.html").stat().st_size < 5e6
    assert not seen.errors
