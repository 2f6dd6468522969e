"""The case browser, as a report has it, in one browser."""

import pandas as pd
import pytest
from browser import browser, stop_in_firefox

import evalkit as ek

pytestmark = pytest.mark.slow

OLD, NEW, OTHER = (f"some-organisation/a-long-model-name-{size}-instruct" for size in ("70b", "8b", "3b"))
ARABIC = "{user_name} مرحبا بك في المتجر."


@pytest.fixture(scope="module")
def seen():
    with browser(width=390, height=720) as opened:
        yield opened


@pytest.fixture
def visit(seen, tmp_path):
    def opened(subject):
        seen.page.goto(subject.report(tmp_path / "report.html").as_uri())
        seen.page.wait_for_selector("article")
        return seen.page

    yield opened
    assert not seen.errors


@pytest.fixture
def run(lab):
    """NEW loses the first 6 of 60 cases, of which 0 and 3 have the topic "time". OTHER always speaks of a zebra."""
    cases = [
        {"id": str(n), "input": f"What time is {n}?", "expected": "noon", "topic": ["time", "food", "money"][n % 3]}
        | {"tags": ["odd", "any"] if n % 2 else ["any"], "guess": "noon"}
        for n in range(60)
    ]
    candidates = [
        ek.Candidate(lambda case: "noon", name=OLD),
        ek.Candidate(lambda case: "noon" if int(case.case_id) > 5 else "x" * int(case.case_id) + " noon", name=NEW),
        ek.Candidate(lambda case: "zebra", name=OTHER),
    ]
    return lab.run(
        lab.add_dataset("quiz", cases), candidates, graders=[ek.Exact(), ek.Contains(), ek.ChrF()], progress=False
    )


def ids(page, **choices):
    for menu, value in choices.items():
        page.fill("#search", value) if menu == "search" else page.select_option(f"#{menu}", value)
    return page.locator("article h3 > bdi").all_inner_texts()


def test_cases_are_narrowed_by_slice_grader_and_words_and_sorted(visit, run):
    page = visit(run)
    assert ids(page, candidate=NEW, outcome="lost") == list("12345")
    assert ids(page, slice="topic = time") == ["3"]
    assert "tags = any" not in page.inner_text("#slice")  # it narrows nothing
    assert ids(page, slice="tags = odd") == list("135")
    assert ids(page, slice="", outcome="", status="fail", grader="contains") == []
    assert ids(page, grader="exact") == list("12345")
    assert ids(page, status="", grader="chrf", order="lowest score")[:3] == list("543")
    assert ids(page, search="money xxxx") == ["5"]
    assert ids(page, search='"xxxx money"') == []
    assert ids(page, search="zebra") == []
    assert len(ids(page, candidate=OTHER)) == 20
    assert "guess: noon" in page.inner_text("article")
    assert page.locator("#candidate option").all_inner_texts()[1:3] == [
        "some-…name-70b-instruct",
        "some-…name-8b-instruct",
    ]


def test_filters_outlive_back_and_are_named_in_print(visit, run):
    page = visit(run)
    ids(page, candidate=NEW, outcome="lost")
    stop_in_firefox("go back, or show the print view,")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector("article")
    assert (page.input_value("#outcome"), ids(page)) == ("lost", list("12345"))
    page.emulate_media(media="print")
    assert page.locator("#chosen").is_visible()
    assert page.inner_text("#chosen") == f"Candidate: {NEW} · Outcome: lost · Against: {OLD}"
    page.emulate_media(media="screen")


def test_the_answer_fits_a_phones_first_screen(visit):
    rows = [
        (name, case, case % 10 > 0, cost)
        for name, cost in {OLD: 0.01, NEW: 0.001, OTHER: 0.005}.items()
        for case in range(600)
    ]
    table = pd.DataFrame(rows, columns=["candidate", "case_id", "score", "cost"]).astype({"score": float})
    page = visit(ek.compare(table.assign(half=table["case_id"] % 2), baseline=OLD, margin=-0.05))
    assert page.locator("#slice option").all_inner_texts() == ["all", "half = 0 (300)", "half = 1 (300)"]
    box = page.locator(".answer").bounding_box()
    assert box["y"] + box["height"] < 720
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_people_stay_beside_the_chosen_checker(visit):
    gold = pd.DataFrame({"id": ["a", "b"], "label": ["pass", "fail"], "output": [ARABIC, "Say مرحبا to them all."]})
    page = visit(ek.meta_evaluate(gold, {"one": gold, "other": gold[["id"]].assign(passed=[True, False])}))
    page.get_by_label("Checker").select_option("other")
    assert page.locator(".grade .text").all_inner_texts() == ["pass, 1", "pass, 1", "fail, 0", "fail, 0"]
    assert page.locator("article").first.locator("h4").all_inner_texts() == ["people", "other"]
    assert page.locator(".text:dir(rtl)").all_inner_texts() == [ARABIC]


def test_a_reason_that_quotes_arabic_still_reads_from_the_left(visit, lab):
    cases = lab.add_dataset("arabic", [{"input": "Welcome", "expected": ARABIC}])
    page = visit(lab.run(cases, ek.Recorded("input"), graders=ek.Exact(), progress=False))
    assert page.locator(".reason:dir(ltr)").all_inner_texts() == [f"expected {ARABIC!r}"]


def test_a_rule_that_is_code_is_put_into_words(visit, served):
    cases = served.add_dataset("rules", [{"input": "Hi", "rules": [{"grader": {"type": "regex", "pattern": "^Bye"}}]}])
    page = visit(served.verify_rules(cases, "echo@free", judge="judge@free", progress=False))
    assert "Passes the regex check: pattern ^Bye" in page.inner_text(".rule")
    assert '"type"' not in page.inner_text("section:has(> h2:text('most failed'))")
