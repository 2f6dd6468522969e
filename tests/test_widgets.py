"""The widgets, worked through their controls without a browser."""

import asyncio
import gzip
import json
import re
import threading

import ipywidgets as w
import lxml.html
import pytest

import evalkit as ek
from evalkit.widgets.cases import CaseBrowser
from evalkit.widgets.listing import Rows
from evalkit.widgets.upload import Upload

HOSTILE = "<img src=x onerror=alert(1)> '\"); $x^2$ \\"


class Screen:
    """What a person could see and press."""

    def __init__(self, lab):
        self.launcher = lab.launcher()

    def visible(self, widget=None):
        widget = widget or self.launcher
        if widget.layout.display != "none":
            yield widget
            children = getattr(widget, "children", ())
            for child in [children[widget.selected_index]] if isinstance(widget, w.Tab) else children:
                yield from self.visible(child)

    def __getitem__(self, label):
        return next(
            c for c in self.visible() if (getattr(c, "description", "") or getattr(c, "placeholder", "")) == label
        )

    def __setitem__(self, label, value):
        self[label].value = value

    def click(self, *labels):
        for label in labels:
            for control in list(self.visible()):
                if isinstance(control, w.Tab) and label in control.titles:
                    if label == "Compare" and control.titles[control.selected_index] == label:
                        continue  # the tab is open, so the button is meant
                    control.selected_index = control.titles.index(label)
                    break
                if isinstance(control, Rows) and label in control.page["openers"]:
                    control._handle_custom_msg(label, [])
                    break
                if isinstance(control, w.ToggleButtons) and label in control.options:
                    control.value = label
                    break
            else:
                control = self[label]
                control.click() if isinstance(control, w.Button) else setattr(control, "value", not control.value)

    def send(self):
        self.click("Send")
        for thread in threading.enumerate():
            if thread.name == "evalkit-trial":
                thread.join()

    @property
    def page(self):
        shown = [control for control in self.visible() if isinstance(control, w.HTML | Rows)]
        html = "".join(control.page["html"] if isinstance(control, Rows) else control.value for control in shown)
        page = lxml.html.fromstring(f"<div>{html}</div>")
        for style in page.xpath("//style"):
            style.drop_tree()
        return page

    @property
    def text(self):
        return " ".join(self.page.text_content().split())

    @property
    def refusal(self):
        return "".join(self.page.xpath("//*[@role='alert']/text()"))

    @property
    def call(self):
        return self.page.xpath("//pre")[-1].text

    def results(self, column):
        """As the case browser is sent them."""
        cases = next(control for control in self.visible() if isinstance(control, CaseBrowser))
        coded = json.loads(gzip.decompress(cases.content["cases"]))["rows"][column]
        return [coded["values"][code] for code in coded["codes"]]

    @property
    def rows(self):
        table = self.page.xpath("//table")[-1]
        names = [heading.text for heading in table.iter("th")]
        return [dict(zip(names, (cell.text_content() for cell in row), strict=True)) for row in table.xpath("tbody/tr")]


@pytest.fixture
def twin(tmp_path, provider):
    """Another lab, and a way to type a shown call into it."""
    lab = ek.Lab(tmp_path / "twin")
    lab.add_endpoint("paid", provider.url, price=ek.Price(input=1, output=2))
    return lab, lambda call: eval(call, {"lab": lab, "ek": ek})


@pytest.fixture
def ready(served, numbers, provider):
    """The run form of a suite of 90 numbers. `weak` gets every third wrong."""
    provider.models["weak"] = lambda seen: seen.prompt if int(seen.prompt) % 3 else "no"
    numbers(90)
    screen = Screen(served)
    screen.click("Open suite numbers")
    screen["Candidates, separated by commas"] = "weak@paid, echo@paid"
    screen["Budget, USD"] = "$5"
    screen.click("Exact")
    return screen


def test_a_run_that_ends_while_it_is_drawn_offers_no_comparison_that_would_be_wiped(ready, served, monkeypatch):
    runs = type(served).runs.fget
    with monkeypatch.context() as patch:

        def read_just_before_the_end(lab):
            for run in runs(lab)["id"]:
                lab.get_run(run).wait()
            return runs(lab).assign(status="running", finished_at=None)

        patch.setattr(type(served), "runs", property(read_just_before_the_end))
        ready.click("Estimate", "Start run", "Compare")
        assert ready["Compare"].disabled
    ready.launcher.refresh()
    ready.click("Compare")
    ready.launcher.refresh()
    assert "Switch from weak@paid to echo@paid" in ready.text


@pytest.mark.parametrize("source", ["JSON", "Lines", "File"])
def test_a_new_suite_is_what_its_shown_call_makes(lab, twin, source):
    screen = Screen(lab)
    screen.click("New suite", source)
    screen["Suite name"] = HOSTILE
    if source == "JSON":
        screen["Cases as JSON"] = json.dumps([{"input": HOSTILE, "expected": "é", "note": float("nan")}])
    elif source == "Lines":
        screen["One case a line, with a tab before its expected answer"] = f"{HOSTILE}\té\n"
    else:
        content = f"input\texpected\n{HOSTILE}\té\n".encode("utf-16")
        upload = next(control for control in screen.visible() if isinstance(control, Upload))
        upload._handle_custom_msg({"id": 1, "name": "../cases.tsv", "size": len(content)}, [])
        assert screen["Create suite"].disabled
        upload._handle_custom_msg({"id": 1}, [content])
    screen.click("Create suite")
    assert lab.get_dataset(HOSTILE).cases[["input", "expected"]].values.tolist() == [[HOSTILE, "é"]]
    assert twin[1](screen.call) == lab.get_dataset(HOSTILE)
    screen.click("Cases", "Open case 1")
    assert HOSTILE in screen.text
    assert not screen.page.xpath("//img")


def test_the_example_case_is_a_suite_as_it_stands(lab):
    screen = Screen(lab)
    screen.click("New suite")
    screen["Suite name"] = "first"
    screen.click("Create suite", "‹ Suites")
    assert [(row["id"], row["name"], row["cases"]) for row in screen.rows] == [("1", "first", "1")]
    assert lab.run("first", lambda case: "Paris", progress=False).scores["mean"].tolist() == [1]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [("[{", "not valid JSON"), ("[]", "no cases"), ('[{"input": "a", "grader": {"type": "magic"}}]', "magic")],
)
def test_a_refused_suite_says_why_keeps_the_text_and_creates_nothing(lab, typed, cause):
    screen = Screen(lab)
    screen.click("New suite")
    screen["Suite name"], screen["Cases as JSON"] = "faq", typed
    screen.click("Create suite")
    assert cause in screen.refusal
    assert screen["Cases as JSON"].value == typed
    assert lab.datasets.empty


def test_deleting_takes_the_word_delete(ready, served):
    ready.click("Delete")
    ready["Type delete to confirm"] = "yes"
    ready.click("Delete suite")
    assert len(served.datasets) == 1
    ready["Type delete to confirm"] = "delete"
    ready.click("Delete suite")
    assert served.datasets.empty
    assert ready.call == "lab.delete_dataset('numbers', confirm='delete')"


@pytest.mark.parametrize("kind", ["Plain run", "Race"])
def test_a_launch_is_what_its_shown_call_makes(ready, served, twin, kind):
    other, type_in = twin
    other.add_dataset("numbers", served.get_dataset("numbers").cases)
    ready.click(kind, "Regex")
    ready["Pattern"], ready["Margin"] = r"^\d+$", "2%"
    ready.click("Estimate")
    assert f"{type_in(ready.call).worst_case:.2f}" in ready.text
    ready.click("Start run")
    typed, clicked = type_in(ready.call).wait(), served.get_run(1).wait()
    assert (clicked.kind, clicked.budget, clicked.plan) == (typed.kind, 5, typed.plan)
    assert clicked.scores["grader"].tolist()[:2] == ["exact", "regex"]
    assert clicked.results["score"].equals(typed.results["score"])


def test_rules_arms_are_estimated_as_they_are_run(served, provider):
    provider.models["judge"] = lambda seen: '{"verdict": "pass"}'
    served.add_dataset("rules", [{"input": "Hello", "rules": ["Be kind."]}])
    served.add_candidate("saved", "echo@paid", system="Be brief.")
    screen = Screen(served)
    screen.click("Open suite rules", "Rules arms", "saved", "half")
    screen["Judge"], screen["Budget, USD"] = "judge@paid", "1"
    screen.click("Estimate")
    foreseen = eval(screen.call, {"lab": served, "ek": ek})
    screen.click("Start run")
    run = served.get_run(1).wait()
    assert run.estimate.table.equals(foreseen.table)
    assert run.summary["example_pass_rate"].to_dict() == {"hidden": 1, "shown": 0, "half": 1}


def test_only_the_estimate_that_was_seen_can_be_confirmed_and_only_once(ready, served):
    start = ready["Start run"]
    ready.click("Estimate")
    ready["Budget, USD"] = "500"
    start.click()
    assert served.runs.empty
    ready.click("Estimate")
    start.click()
    start.click()
    assert served.get_run(1).wait().budget == 500
    assert len(served.runs) == 1


@pytest.mark.parametrize(("budget", "cause"), [("lots", "not a number"), ("-1", "from 0 up")])
def test_a_refused_launch_says_why_and_sends_nothing(ready, served, provider, budget, cause):
    ready["Budget, USD"] = budget
    ready.click("Estimate", "Start run")
    assert cause in ready.refusal
    assert served.runs.empty
    assert provider.seen == []


def test_stop_and_resume(ready, served, provider):
    gate = threading.Event()

    async def held(seen):
        while not gate.is_set():
            await asyncio.sleep(0.01)
        return seen.prompt

    provider.models["weak"] = held
    ready.click("Estimate", "Start run")
    assert "0/180" in ready.text
    ready.click("Stop")
    gate.set()
    assert served.get_run(1).wait().status == "stopped"
    ready.launcher.refresh()
    assert ready.text.index("It was cancelled.") < ready.text.index("weak@paid")
    ready["Total budget, USD"] = "6"
    ready.click("Resume")
    run = served.get_run(1).wait()
    assert (run.status, run.budget, len(provider.seen)) == ("completed", 6, 180)


def test_a_runs_page_has_its_falls_and_results_with_no_score_for_an_error(lab, numbers):
    def model(case):
        return 1 / 0 if case.input == "3" else HOSTILE if case.input == "24" else case.input

    lab.run(numbers(25), ek.Candidate(lambda case: case.input, name="model"), graders=ek.Exact(), progress=False)
    lab.run("numbers", ek.Candidate(model, name="model"), graders=ek.Exact(), progress=False)
    screen = Screen(lab)
    screen.click("Runs", "Open run 2")
    assert "Worse than in the previous run within noise" in screen.text
    assert screen.results("score") == [1] * 3 + [None] + [1] * 20 + [0]
    assert screen.results("output")[-1] == HOSTILE


def test_promote_is_enabled_only_when_promotable(ready, served, tmp_path):
    ready["Margin"] = "0.5"
    ready.click("Estimate", "Start run")
    run = served.get_run(1).wait()
    ready.click("‹ Runs", "Open run 1", "Compare", "Compare", "Promote")
    assert run.compare("weak@paid", margin=0.5)["echo@paid"].reason in ready.text
    assert served.promotions.empty
    ready["Margin"], ready["Floor"] = "0.1", "1"
    ready.click("Compare", "Promote")
    assert "floor of 1" in ready.text and served.promotions.empty
    ready["Floor"], ready["Guard"] = "", "expected"
    ready.click("Compare", "Promote")
    assert served.get_production("numbers").evidence["guard"] == "expected"
    assert served.get_production("numbers").evidence["margin"] == 0.1
    assert eval(ready.call, {"lab": served}).version == 1
    ready["File for the comparison's report"] = str(tmp_path / "decision.html")
    ready.click("Export report")
    assert "echo@paid" in (tmp_path / "decision.html").read_text("utf-8")


def test_a_baseline_can_come_from_an_earlier_run(served, ready):
    for model in ("weak@free", "echo@free"):
        served.run("numbers", model, graders=ek.Exact(), progress=False)
    ready.click("Runs", "Open run 2", "Compare")
    ready["Baseline"] = "weak@free (run 1)"
    ready.click("Compare", "Promote")
    assert served.get_production("numbers").evidence["runs"] == [1, 2]


def test_a_tried_prompt_leaves_only_its_spend_and_joins_a_suite(served):
    cases = [{"id": "2", "input": "a", "size": 1, "share": 1.5}, {"id": "3", "input": "b", "share": 2.0}]
    served.add_dataset("faq", cases)
    screen = Screen(served)
    screen.click("Try a prompt")
    screen["Prompt"], screen["Candidate"] = HOSTILE, "echo@paid"
    screen.send()
    assert (len(served.requests), len(served.runs), len(served.datasets), len(served.quality)) == (1, 0, 1, 0)
    screen["Suite"] = "faq"
    screen.click("Add to suite")
    joined = served.get_dataset("faq")
    assert joined == served.add_dataset("faq", [*cases, {"id": "4", "input": HOSTILE, "expected": HOSTILE}])


@pytest.mark.parametrize(
    ("server", "advice"),
    [("unpriced", "with 0 if free"), ("keyed", "save the server with its key"), ("nowhere", "under Models")],
)
def test_a_refusal_names_controls_and_no_python(served, provider, server, advice):
    served.add_endpoint("unpriced", provider.url)
    served.add_endpoint("keyed", provider.url, price=0, api_key_env="UNSET_API_KEY")
    screen = Screen(served)
    screen.click("Try a prompt")
    screen["Prompt"], screen["Candidate"] = "Hello", f"echo@{server}"
    screen.send()
    assert advice in screen.refusal
    assert not re.search(r"\w=|ek\.|add_endpoint", screen.refusal)


def test_the_graders_of_structured_outputs_can_be_picked(served):
    served.add_dataset("calls", [{"input": "a", "expected": "a", "expected_calls": []}])
    screen = Screen(served)
    screen.click("Open suite calls", "Label", "Choice", "JsonFields", "ToolCalls")
    screen["Candidates, separated by commas"] = "echo@free"
    screen.click("Estimate", "Start run")
    assert served.get_run(1).wait().scores["grader"].tolist() == ["label", "choice", "json_fields", "tool_calls"]


def test_a_verdict_names_controls_and_no_python(served, provider, numbers):
    provider.models["judge"] = lambda seen: '{"verdict": "pass"}'
    served.run(numbers(3), ["echo@free", "judge@free"], graders=ek.Judge("judge@free", "Right."), progress=False)
    screen = Screen(served)
    screen.click("Runs", "Open run 1", "Compare", "Compare")
    assert "measured against people. In a cell" in screen.text
    assert "labels=" not in screen.text


def test_servers_and_candidates_are_edited_and_deleted(served):
    served.add_candidate("terse", "echo@paid", system="Be brief.", max_tokens=9, temperature=0)
    screen = Screen(served)
    screen.click("Models", "Open server paid")
    screen["Output price"] = "3"
    screen.click("Save server")
    assert [row["price"] for row in screen.rows] == ["$0 in, $0 out", "$1 in, $3 out"]
    screen.click("Open server free", "Delete server")
    assert len(served.endpoints) == 2
    screen.click("Confirm", "Candidates", "Open candidate terse")
    assert served.endpoints["name"].tolist() == ["paid"]
    screen["Token limit"] = "20"
    screen.click("Save candidate")
    edited = ek.Candidate("echo@paid", name="terse", system="Be brief.", max_tokens=20, temperature=0)
    assert served.get_candidate("terse").form() == edited.form()


def test_a_read_only_lab_can_be_read_and_not_changed(served, ready):
    served.run("numbers", ["weak@free", "echo@free"], graders=ek.Exact(), progress=False)
    served.run("numbers", "echo@paid", graders=ek.Exact(), budget=1e-6, progress=False)
    screen = Screen(ek.Lab(served.path, read_only=True))
    assert screen["New suite"].disabled
    assert screen["Try a prompt"].disabled
    screen.click("Open suite numbers")
    assert screen.rows[0]["input"] == "0"
    screen.click("Runs")
    assert [row["status"] for row in screen.rows] == ["stopped", "completed"]
    screen.click("Open run 2")
    assert screen["Resume"].disabled
    screen.click("‹ Runs", "Open run 1", "Compare", "Compare")
    assert "1 of 1 promotable" in screen.text
    assert screen["Promote"].disabled


def test_every_kind_of_run_opens(served, provider):
    provider.models["chat"] = lambda seen: '{"late": 1}'
    questions = {"late": {"type": "boolean", "instructions": "Was it late?"}}
    served.ask([{"case_id": "a", "state": {"days": 9}}], questions, evaluator="chat@free", progress=False)
    gold = [{"input": "a", "output": str(n % 2), "expected": "1", "label": n % 2 == 1} for n in range(6)]
    served.meta_evaluate(served.add_gold("gold", gold), [ek.Exact()], progress=False)
    served.add_dataset("chat", [{"input": [{"role": "user", "content": "Hello"}], "expected": ["Hi", "Hello"]}])
    served.run("chat", "echo@free", graders=[ek.Exact(), ek.ChrF()], repeats=2, progress=False)
    screen = Screen(served)
    screen.click("Runs")
    screen.click("Open run 1")
    assert "Answers of run 1" in screen.text
    screen.click("‹ Runs")
    for run in map(served.get_run, (2, 3)):
        screen.click(f"Open run {run.id}")
        assert screen.results("status") == list(run.results["status"])
        screen.click("‹ Runs")


def test_a_run_deleted_in_another_cell_leaves_the_screen(served, ready):
    served.run("numbers", "echo@free", graders=ek.Exact(), progress=False)
    ready.click("Runs", "Open run 1")
    served.delete_run(1, confirm="delete")
    ready.launcher.refresh()
    assert "There are no runs yet." in ready.text


def press(labeller, **message):
    labeller._handle_custom_msg({"id": labeller.view["id"], **message}, [])


def test_the_labeller_is_blind_saves_at_once_and_takes_up_where_it_stopped(lab, numbers):
    run = lab.run(numbers(5), ek.Candidate(lambda case: "7", name="secret"), graders=ek.Exact(), progress=False)
    labeller = ek.labeller(run.sample_for_labels(3))
    assert "secret" not in str(labeller.view)
    assert labeller.view["texts"].keys() == {"input", "expected", "output"}
    press(labeller, save={"label": "fail"}, move="unlabelled")
    assert run.sample_for_labels(3).labels["score"].tolist() == [0]
    assert ek.labeller(run.sample_for_labels(3)).view["position"] == labeller.view["position"] == 2
    press(labeller, move=-1)
    assert labeller.view["saved"] == {"label": "fail"}
    press(labeller, save={})
    assert run.sample_for_labels(3).labels.empty


@pytest.mark.parametrize("typed", ["", "high", "11", "1,000"])
def test_a_refused_score_stays_on_its_item(lab, typed):
    gold = lab.add_gold("draft", [{"input": "a", "output": "b"}, {"input": "c", "output": "d"}], draft=True)
    labeller = ek.labeller(gold, mode="score", score_range=(0, 10))
    press(labeller, save={"score": typed}, move="unlabelled")
    assert "score" in labeller.view["refusal"]
    assert (labeller.view["position"], gold.labelled) == (1, {})


def test_a_sealed_gold_set_is_only_shown(lab):
    gold = lab.add_gold("sealed", [{"id": "a", "input": "a", "output": "b", "label": "pass"}])
    labeller = ek.labeller(gold)
    press(labeller, save={"label": "fail"})
    assert labeller.view["read_only"]
    assert gold.labelled["a"]["label"] == "pass"


def test_the_labeller_names_what_it_cannot_take(lab):
    gold = lab.add_gold("draft", [{"input": "a", "output": "b"}], draft=True)
    for items, options, cause in [
        (gold.items, {}, "DataFrame"),
        (gold, {"mode": "spans"}, "'errors'"),
        (gold, {"score_range": (0, 1)}, "mode='score'"),
        (gold, {"mode": "score", "score_range": (5, 1)}, "highest"),
        (gold, {"mode": "score", "score_range": ("a", 1)}, "lowest"),
    ]:
        with pytest.raises(ek.EvalkitError, match=cause):
            ek.labeller(items, **options)
