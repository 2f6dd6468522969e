"""The labeller in a real JupyterLab. The tests share one server, page and kernel, and each runs a cell of its own."""

import pytest
from browser import FIREFOX, stop_in_firefox
from playwright.sync_api import expect
from test_jupyterlab import Notebook, open_notebook

import evalkit as ek

pytestmark = pytest.mark.slow

ARABIC = "{name} لديه رسائل جديدة."
ITEMS = [{"id": name, "input": f"Input {name}", "output": f"Output {name}"} for name in "abcd"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("labeller")


@pytest.fixture(scope="module")
def lab(folder):
    return ek.Lab(folder / "lab")


@pytest.fixture(scope="module")
def notebook(folder, lab):
    with open_notebook(folder, "", "", "", kind=Screen) as opened:
        opened.load_scripts_late()
        opened.run(0)
        yield opened


class Screen(Notebook):
    def open(self, arguments, cell=1):
        return self.use(self.execute(f"ek.labeller({arguments})", cell).locator(".ekw-labeller"))

    def use(self, view):
        self.view = view
        view.locator(".ekw-title").click()
        return view

    def press(self, *keys, then=None):
        for key in keys:
            self.page.keyboard.press(key)
        if then:
            self.sees(then)

    def press_on_layout(self, key, code, then):
        self.page.locator(":focus").dispatch_event("keydown", {"key": key, "code": code})
        self.sees(then)


def test_raters_share_out_the_items_and_see_their_agreement(notebook, lab):
    draft = lab.add_gold("team", ITEMS, draft=True)
    assert ek.labeller(draft, rater="first").view["id"] == "a"  # in this process, as in another notebook
    notebook.open("lab.get_gold('team'), rater='second'")
    notebook.sees("Item 2 of 4")
    draft.label("c", label="pass", rater="first")
    notebook.press("f", then="Item 4 of 4")

    notebook.open("lab.get_gold('team'), rater='third', overlap=1")
    notebook.press("p", then="Item 2 of 4")
    expect(notebook.view.locator(".ekw-saved")).to_be_empty()
    notebook.press("p", then="raters agree on 0 of 1")
    notebook.press("p", then="raters agree on 1 of 2")
    given = [(row["rater"], row["label"]) for row in draft.to_dicts() if row["id"] == "b"]
    assert given == [("second", "fail"), ("third", "pass")]


def test_without_names_nothing_is_replaced_unseen(notebook, lab):
    draft = lab.add_gold("nameless", ITEMS, draft=True)
    ek.labeller(draft)
    notebook.open("lab.get_gold('nameless')")
    notebook.sees("Item 2 of 4")
    draft.label("b", label="pass")
    notebook.press("f", then="changed elsewhere")
    notebook.sees("saved: pass")
    assert draft.labelled == {"b": {"label": "pass"}}
    notebook.press("f", then="Item 3 of 4")
    notebook.press("Control+z", then="saved: pass")
    assert draft.labelled == {"b": {"label": "pass"}}


def test_a_double_click_labels_one_item(notebook, lab):
    stop_in_firefox("double-click")
    draft = lab.add_gold("clicks", ITEMS, draft=True)
    view = notebook.open("lab.get_gold('clicks')")
    view.get_by_role("button", name="Pass").click()
    notebook.sees("Item 2 of 4")
    notebook.page.mouse.down(click_count=2)
    notebook.page.mouse.up(click_count=2)
    notebook.press("f", then="Item 3 of 4")
    assert draft.labelled == {"a": {"label": "pass"}, "b": {"label": "fail"}}


def test_a_sample_shows_its_scale_and_takes_only_scores_on_it(notebook, lab):
    cases = lab.add_dataset("cases", [{"input": "words", "expected": "words"}])
    run = lab.run(cases, ek.Recorded("input"), graders=ek.Exact(), name="scored", progress=False)
    notebook.open("lab.get_run('scored').sample_for_labels(1), mode='score'")
    notebook.sees("from 0 (worst) to 1 (best)")
    notebook.press("4", "Enter", then="The label was not saved")
    stop_in_firefox("double-click")
    notebook.view.locator(".ekw-output").dblclick(position={"x": 14, "y": 18})
    assert notebook.page.evaluate("getSelection().toString()") == "words"
    notebook.view.get_by_label("Score").fill("\N{FULLWIDTH DIGIT ONE}")
    notebook.press("Enter", then="Every item is labelled")
    assert run.sample_for_labels(1).labels["score"].tolist() == [1]


def test_a_sample_is_labelled_pair_by_pair_and_takes_no_errors_off_its_scale(notebook, lab):
    cases = lab.add_dataset("two", [{"input": f"Question {n}", "expected": "a", "x": "a", "y": "b"} for n in range(9)])
    run = lab.run(cases, [ek.Recorded("x"), ek.Recorded("y")], graders=ek.Exact(), name="two", progress=False)
    refusal = notebook.execute("ek.labeller(lab.get_run('two').sample_for_labels(9), mode='errors')", 1)
    expect(refusal).to_contain_text("InputError: Errors give no score on this run's scale, from 0 (worst) to 1 (best)")
    notebook.open("lab.get_run('two').sample_for_labels(9)")
    for labelled in range(1, 5):
        notebook.press("p", then=f"{labelled} labelled")
    assert run.sample_for_labels(9).labels["case_id"].value_counts().tolist() == [2, 2]


def test_a_draft_has_no_graders_labels_and_a_new_version_keeps_peoples(notebook, lab):
    cases = lab.add_dataset("graded", [item | {"expected": item["output"]} for item in ITEMS])
    results = lab.run(cases, ek.Recorded("output"), graders=ek.Exact(), progress=False).results
    lab.add_gold("results", results, draft=True)
    view = notebook.open("lab.get_gold('results')")
    notebook.sees("0 labelled")
    expect(view.locator(".ekw-saved")).to_be_empty()
    changed = view.locator(".ekw-output").inner_text()
    notebook.press("p", then="1 labelled")
    notebook.press("f", then="2 labelled")

    second = lab.add_gold("results", results.replace({"output": {changed: "Changed"}}), draft=True)
    notebook.open("lab.get_gold('results')")
    notebook.sees("1 labelled")
    assert (second.version, list(second.labelled.values())) == (2, [{"label": "fail"}])


def test_texts_have_room_and_their_own_direction(notebook, lab):
    def width(name):
        return notebook.view.locator(f".ekw-{name}").first.bounding_box()["width"]

    def talker(case):
        turns = [("user", case.input), ("assistant", "Yes?"), ("user", "Well?"), ("assistant", ARABIC)]
        return ek.Output(ARABIC, messages=[{"role": role, "content": content} for role, content in turns])

    cases = lab.add_dataset("talk", [{"input": "Hello", "expected": "Hi"}])
    lab.run(cases, talker, graders=ek.Exact(), name="talk", progress=False)
    view = notebook.open("lab.get_run('talk').sample_for_labels(1)")
    notebook.shoot("conversation")
    assert width("output") == width("texts")
    expect(view.locator(".ekw-text:dir(rtl), .ek-said:dir(rtl)")).to_have_text([ARABIC, ARABIC])
    expect(view.locator(".ek-said").last).not_to_have_css("unicode-bidi", "plaintext")  # which goes by the first letter

    lab.add_gold("wide", [ITEMS[0] | {"expected": "Hi", "other_output": "Other"}], draft=True)
    notebook.open("lab.get_gold('wide')")
    assert width("output") == width("other_output") > 0.45 * width("texts")


def test_rules_are_labelled_one_by_one(notebook, lab):
    draft = lab.add_gold("rules", [item | {"rules": ["Be kind.", "<b>Be brief.</b>"]} for item in ITEMS], draft=True)
    notebook.open("lab.get_gold('rules')")
    notebook.sees("<b>Be brief.</b>")
    notebook.press("p")
    notebook.shoot("rules")
    notebook.press("f", then="Item 2 of 4")
    assert draft.labelled == {"a": {"label": "fail", "rule_labels": {"r1": "pass", "r2": "fail"}}}
    notebook.press("Control+z", then="Item 1 of 4")
    expect(notebook.view.get_by_role("button", pressed=True)).to_have_count(0)
    notebook.press("p", "f", then="Item 2 of 4")
    notebook.press("k", then="saved: fail")
    notebook.view.get_by_role("listitem").last.get_by_role("button", name="pass").click()
    notebook.sees("Item 2 of 4")
    assert draft.labelled["a"]["label"] == "pass"


def test_a_pair_is_first_second_or_tie_on_any_keyboard(notebook, lab):
    draft = lab.add_gold("pairs", [item | {"other_output": "Other"} for item in ITEMS], draft=True)
    notebook.open("lab.get_gold('pairs')")
    notebook.press_on_layout("&", "Digit1", then="1 labelled")  # French
    notebook.press_on_layout("Process", "Digit2", then="2 labelled")  # a Japanese input method
    notebook.press_on_layout("\N{CYRILLIC SMALL LETTER IE}", "KeyT", then="3 labelled")
    notebook.press_on_layout("k", "KeyV", then="saved: tie")  # Dvorak
    assert [judged["label"] for judged in draft.labelled.values()] == ["1", "2", "tie"]


def test_spans_and_scores_by_keyboard(notebook, lab):
    text = "😀 Die Katze <b>sitzt</b> auf dem Tisch."
    items = [{"id": "a", "input": "The cat sits on the mat.", "output": text}]
    items += [{"id": "b", "input": "Good morning", "output": "صباح الخير"}]
    spans, scores = (lab.add_gold(name, items, draft=True) for name in ("spans", "scores"))
    press = notebook.page.keyboard.press
    notebook.open("lab.get_gold('spans'), mode='errors'")
    for key in ["Home", *["ArrowRight"] * 6, *["Shift+ArrowRight"] * 5, "z", "2"]:
        press(key)
    expect(notebook.view.locator("mark")).to_have_text("Katze")
    (saved,) = spans.labelled["a"]["errors"]
    assert (text[saved["start"] : saved["end"]], saved["severity"]) == ("Katze", "major")
    for key in ["End", "ArrowLeft", *["Shift+ArrowLeft"] * 5, "3"]:
        press(key)
    expect(notebook.view.locator("mark")).to_have_text(["Katze", "Tisch"])
    notebook.shoot("spans")
    press("Backspace")
    expect(notebook.view.locator("mark")).to_have_text(["Katze"])
    expect(notebook.view.locator(".ekw-output")).to_have_text(text)
    notebook.view.get_by_label("Category").press("a")  # JupyterLab's key to add a cell
    expect(notebook.view.get_by_label("Category")).to_have_value("accuracy")
    press("Enter")
    notebook.sees("Item 2 of 2")
    press("Enter")
    notebook.sees("Every item is labelled and saved.")
    assert spans.seal().ratings["score"].tolist() == [-5, 0]

    notebook.open("lab.get_gold('scores'), mode='score', score_range=(1, 5)")
    press("9")
    press("Enter")
    expect(notebook.view.get_by_role("alert")).to_be_visible()
    notebook.shoot("score")
    assert scores.labelled == {}
    notebook.page.keyboard.type("4.5\n")
    notebook.sees("Item 2 of 2")
    assert scores.labelled == {"a": {"score": 4.5}}
    expect(notebook.page.locator(".jp-CodeCell")).to_have_count(3)  # no key reached JupyterLab's shortcuts


def test_marking_errors_loses_neither_marks_nor_the_place(notebook, lab):
    long = "\n".join(f"line {n}" for n in range(200)) + "\nwrong end"
    draft = lab.add_gold("errors", [{"id": "a", "input": "Omitted words", "output": long}], draft=True)
    view = notebook.open("lab.get_gold('errors'), mode='errors'")
    output = view.locator(".ekw-output")
    notebook.press("Control+End", "Home", *["Shift+ArrowRight"] * 5)
    view.get_by_label("Category").click()
    notebook.press("a")
    if not FIREFOX:  # where Playwright's keys go to the page, not to the open menu
        notebook.press("Enter")
    expect(view.get_by_label("Category")).to_have_value("accuracy")
    notebook.press("2", then="saved: 1 error")
    assert output.evaluate("text => text.scrollTop") > 1000
    notebook.press("ArrowRight", "Shift+End", "1", then="saved: 2 errors")
    stop_in_firefox("double-click")
    view.locator(".ekw-input").dblclick(position={"x": 20, "y": 18})
    notebook.press("3", then="saved: 3 errors")
    notebook.page.keyboard.type("fix")
    notebook.page.keyboard.insert_text("誤り")
    expect(view.locator("mark")).to_have_text(["Omitted", "wrong", "end"])
    expect(view.locator(".ekw-input")).to_have_text("Omitted words")
    notebook.shoot("errors")
    saved = draft.labelled
    assert [(mark["side"], mark["category"]) for mark in saved["a"]["errors"]][1:] == [
        ("target", "accuracy"),
        ("source", "accuracy"),
    ]
    notebook.button("Clear").click()
    expect(view.locator("mark")).to_have_count(0)
    notebook.press("Control+z", then="saved: 3 errors")
    assert draft.labelled == saved


def test_a_busy_or_restarted_kernel_is_told_of(notebook, lab, folder):
    draft = lab.add_gold("busy", ITEMS, draft=True)
    view = notebook.open("lab.get_gold('busy')")
    busy = "import os, time\nprint('busy', flush=True)\nwhile not os.path.exists('free'): time.sleep(0.05)"
    expect(notebook.execute(busy, 2)).to_contain_text("busy")
    notebook.use(view)
    notebook.press("p", then="Waiting for the kernel")
    notebook.press("f", then="That key was not taken")
    (folder / "free").touch()
    notebook.sees("Item 2 of 4")
    expect(view.locator(".ekw-notice")).to_be_empty()

    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    notebook.sees("lost its kernel")
    notebook.use(view)
    notebook.press("f", then="That key was not taken")
    assert draft.labelled == {"a": {"label": "pass"}}
