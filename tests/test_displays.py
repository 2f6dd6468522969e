import io
import json
import unicodedata

import lxml.html
import pandas as pd
import pytest
from matplotlib import pyplot as plt

import evalkit as ek
from evalkit.display.view import View, table_html

HOSTILE = "<b>$\\frac$\x1b[2J\u202e"


@pytest.fixture(autouse=True)
def figures():
    yield
    plt.close("all")


@pytest.fixture
def run(served, provider, numbers):
    provider.models["weak"] = lambda seen: seen.prompt if int(seen.prompt) % 4 else "?"
    candidates = [ek.Candidate("weak@paid", name="weak"), ek.Candidate("echo@free", name="_$\\frac$")]
    return served.run(numbers(40), candidates, graders=[ek.Exact()], budget=1, progress=False)


def cells(html):
    return [[cell.text_content() for cell in row] for row in lxml.html.fromstring(html).iter("tr")]


def points(ax):
    return [tuple(float(value) for value in bar[0].get_xydata()[0]) for bar in ax.containers]


def test_a_run_shows_the_same_figures_in_a_notebook_and_a_terminal(run):
    weak = ["weak", "exact", "0.750", "0.598 to 0.858", "30", "40", "0", "0", "$0.0008"]  # Wilson's, for 30 of 40
    assert cells(run._repr_html_())[1] == weak
    assert " ".join(weak) in [" ".join(line.split()) for line in repr(run).splitlines()]


def test_the_reason_for_a_stop_comes_first(served, numbers):
    run = served.run(numbers(40), "echo@paid", graders=[ek.Exact()], budget=0.0001, progress=False)
    assert repr(run).startswith(f"Run 1: stopped\n{run.stop_reason[:30]}")
    text = lxml.html.fromstring(run._repr_html_()).text_content()
    assert text.index(run.stop_reason) < text.index("candidate")


def test_users_text_is_text_in_both_displays(lab):
    dataset = lab.add_dataset("<i>", [{"input": HOSTILE, HOSTILE: "x", "cost": 3}])
    page = lxml.html.fromstring(dataset._repr_html_())
    assert not page.xpath("//b | //i")
    assert "mathjax_ignore" in page.classes
    assert cells(dataset._repr_html_())[1] == ["1", "<b>$\\frac$␛[2J\ufffd", "x", "3"]
    assert not {unicodedata.category(each) for each in repr(dataset).replace("\n", "")} & {"Cc", "Cf"}


def test_plain_text_fits_the_terminal(lab, run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    wide = lab.add_dataset("wide", [{"input": "語" * 500, "expected": "word " * 500}])
    for shown in (wide, run, run.compare("weak"), run.estimate, lab):
        lines = repr(shown).splitlines()
        assert max(len(line) + line.count("語") for line in lines) <= 60
    assert "語…" in repr(wide)
    assert "$0.0008" in repr(run)


@pytest.mark.parametrize(("word", "tone"), [("completed", "good"), ("stopped", "warn"), ("failed", "bad")])
def test_a_status_has_its_colour_and_its_word(word, tone):
    for html in (View("A run", word).html(), table_html(pd.DataFrame({"status": [word]}))):
        assert [badge.text for badge in lxml.html.fromstring(html).find_class(f"ek-{tone}")] == [word]


def test_any_table_can_be_shown():
    table = pd.DataFrame([[1234, None, ["é"], 2e-5, float("inf"), True]], columns=["id", "x", "x", 7, "cost", "ok"])
    assert cells(table_html(table.astype({7: float})))[1] == ["1234", "", '["é"]', "0.000020", "unknown", "yes"]
    assert cells(table_html(pd.DataFrame({"mean": [], "low": [], "high": []}))) == [["mean", "interval"]]


def test_scores_and_costs_are_plotted_where_they_are(run):
    ax = run.plot()
    assert points(ax) == [(0.75, 0), (1, 1)]
    assert ax.containers[0][2][0].get_segments()[0][:, 0] == pytest.approx(run.scores.loc[0, ["low", "high"]].tolist())
    assert points(run.plot("cost")) == [(pytest.approx(0.02), 0.75), (0, 1)]


def test_differences_are_plotted_against_the_margin(run):
    ax = run.compare("weak", margin=-0.3).plot()
    assert points(ax) == [(0.25, 0)]
    assert [line.get_xdata()[0] for line in ax.lines if line.get_linestyle() == "--"] == [-0.3]
    assert ax.get_xlim()[0] < -0.3


def test_names_in_plots_are_not_read_as_mathematics(run):
    for ax in (*map(run.plot, ["scores", "cost", "history"]), run.compare("weak").plot()):
        ax.figure.savefig(io.BytesIO())  # as mathematics, the name is a syntax error
        legend = ax.get_legend().get_texts() if ax.get_legend() else []
        assert any(text.get_text().startswith("_$\\frac$") for text in [*legend, *ax.get_yticklabels()])


def test_history_follows_one_grader_up_to_this_run(lab, numbers):
    def run(right, grader):
        candidate = ek.Candidate(lambda case: case.input if int(case.input) < right else "?", name="f")
        return lab.run(numbers(10), candidate, graders=[grader], progress=False)

    runs = [run(9, ek.Exact()), run(1, ek.Contains()), run(6, ek.Exact()), run(2, ek.Exact())]
    ax = runs[2].plot("history")
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1", "3"]
    assert ax.lines[0].get_ydata() == pytest.approx([0.9, 0.6])


def test_a_race_plots_its_looks(lab, numbers):
    good, bad = ek.Candidate(lambda case: case.input, name="good"), ek.Candidate(lambda case: "?", name="bad")
    race = lab.race(numbers(200), [good], baseline=bad, graders=[ek.Exact()], progress=False)
    assert [set(line.get_ydata()) for line in race.plot().lines] == [{0}, {1}]


def test_a_rules_run_plots_shown_against_hidden(served, provider):
    provider.models["writer"] = lambda seen: "please" if "polite" in json.dumps(seen.body) else "no"
    provider.models["judge"] = lambda seen: json.dumps({"verdict": "pass" if "please" in seen.prompt else "fail"})
    cases = served.add_dataset("rules", [{"input": str(n), "rules": ["Be polite."]} for n in range(5)])
    ax = served.verify_rules(cases, "writer@free", judge="judge@free", progress=False).plot()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["hidden", "shown"]
    assert [value for value, _ in points(ax)] == [0, 1, 0, 1]


def test_a_checker_is_plotted_against_people():
    scores = ek.meta_evaluate(*(pd.DataFrame({"id": [1, 2, 3], "score": s}) for s in ([1, 2, 3], [0.1, 0.5, 0.2])))
    assert scores.plot().collections[0].get_offsets().tolist() == [[1, 0.1], [2, 0.5], [3, 0.2]]
    labels = ek.meta_evaluate(*(pd.DataFrame({"id": [1, 2, 3], "label": list(s)}) for s in ("xxy", "xyy")))
    assert labels.plot().images[0].get_array().tolist() == [[1, 1], [0, 1]]


def test_a_plot_goes_on_the_given_axes(run):
    _, (left, right) = plt.subplots(1, 2)
    assert run.plot("cost", ax=right) is right
    assert (len(left.containers), len(right.containers), len(plt.get_fignums())) == (0, 2, 1)


def test_a_plot_that_cannot_be_drawn_says_why_and_leaves_no_figure(lab, numbers):
    run = lab.run(numbers(3), lambda case: "", graders=[ek.Exact()], progress=False)
    for options, message in [({"kind": "pie"}, "'scores'"), ({"grader": "x"}, "'exact'"), ({"kind": "cost"}, "cost")]:
        with pytest.raises(ek.EvalkitError, match=message):
            run.plot(**options)
    assert not plt.get_fignums()


def test_long_names_that_differ_in_the_middle_stay_distinct(lab, numbers, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    names = [f"meta-llama/Llama-3.1-{size}-Instruct@openrouter/groq" for size in ("8B", "70B")]
    run = lab.run(numbers(3), [ek.Candidate(lambda case: "", name=name) for name in names], graders=[ek.Exact()])
    assert [label.get_text().replace("\n", "") for label in run.plot().get_yticklabels()] == names
    assert all(name in repr(run) for name in names)
