"""The launcher in a real JupyterLab. The tests share one server, page and kernel, and each has a lab of its own."""

import asyncio
import re
import threading

import pytest
from browser import fill, retype, stop_in_firefox
from playwright.sync_api import expect
from test_jupyterlab import open_notebook, until

import evalkit as ek

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    with open_notebook(tmp_path_factory.mktemp("launcher"), "", "") as opened:
        opened.load_scripts_late()
        yield opened


@pytest.fixture
def launch(notebook, lab):
    def opened():
        code = f"import evalkit as ek\nlab = ek.Lab({str(lab.path)!r})\nlab.launcher()"
        notebook.view = notebook.execute(code, 0).locator(".ekw-launcher")
        expect(notebook.view.locator(".ekw-guards")).to_be_attached()
        return notebook

    return opened


@pytest.fixture
def gate(provider):
    """The model `slow` answers once this is set."""
    opened = threading.Event()

    async def slow(seen):
        while not opened.is_set():
            await asyncio.sleep(0.02)
        return seen.prompt

    provider.models["slow"] = slow
    yield opened
    opened.set()


def upload(screen, path, content):
    path.write_text(content, "utf-8")
    with screen.page.expect_file_chooser() as chooser:
        screen.button("Upload a file").click()
    chooser.value.set_files(path)
    expect(screen.view.get_by_label("Or a file's path")).to_have_value(re.compile(path.name))


def choose(screen, label, option):
    screen.view.get_by_role("combobox", name=label, exact=True).select_option(label=option)


def type_in(screen, **by_label):
    for label, text in by_label.items():
        name = re.compile(f"^{label.replace('_', ' ')}(, USD|, separated by commas)?$")
        fill(screen.view.get_by_label(name).filter(visible=True), text)


def press(screen, *labels):
    for label in labels:
        screen.button(label).click()


def test_from_an_empty_lab_to_two_promotions_and_back_without_code(launch, lab, provider, tmp_path):
    def model(seen):
        every = {"Guess.": 2, "Think.": 4, "Check.": 1000}[seen.messages[0]["content"]]
        return seen.prompt if int(seen.prompt) % every else "no"

    provider.models["small"] = model
    screen = launch()
    screen.tab("Models")
    expect(screen.button("Save server")).to_be_disabled()
    type_in(screen, Server_name="gpu", Address=provider.url, API_key="sesame", Input_price="1", Output_price="2")
    screen.shoot("server")
    press(screen, "Save server")
    screen.sees("Its models are now named model@gpu.")
    expect(screen.view.get_by_label("API key")).to_have_value("")
    assert "sesame" not in screen.view.inner_text()
    screen.tab("Candidates")
    for name in ("guess", "think", "check"):
        type_in(screen, Candidate_name=name, Model="small", Token_limit="16", System_prompt=f"{name.title()}.")
        retype(screen.view.get_by_label("Model", exact=True).filter(visible=True), "small")  # to the text that it had
        press(screen, "Save candidate")
        screen.sees(f"Saved {name}.")
    screen.shoot("candidates")

    screen.tab("Suites")
    press(screen, "New suite")
    screen.tab("File")
    type_in(screen, Suite_name="copy")
    expect(screen.button("Create suite")).to_be_disabled()
    upload(screen, tmp_path / "zahlen.csv", "Frage,Lösung\n" + "".join(f"{n},{n}\n" for n in range(1, 121)))
    press(screen, "Create suite")
    screen.sees("Choose the columns in their menus.")
    choose(screen, "Input column", "Frage")
    choose(screen, "Expected column", "Lösung")
    screen.shoot("columns")
    press(screen, "Create suite")
    screen.sees("120 cases")

    expect(screen.button("Estimate")).to_be_disabled()
    press(screen, "guess", "think", "check", "Exact", "Estimate")
    screen.sees("This run costs money.")
    expect(screen.button("Start run")).to_be_disabled()
    screen.shoot("no-budget")
    type_in(screen, Budget="1", Run_name="three prompts")
    press(screen, "Estimate", "Start run")
    screen.sees("completed")
    assert {(seen.limit, seen.headers["Authorization"]) for seen in provider.seen} == {(16, "Bearer sesame")}

    screen.tab("Compare")
    press(screen, "Compare")
    screen.sees("Switch from guess to check")
    expect(screen.view.get_by_role("combobox", name="Candidate", exact=True)).to_have_value("check")
    screen.shoot("compare")
    choose(screen, "Candidate", "think")
    press(screen, "Promote")
    screen.sees("think is now version 1 of copy.")
    screen.view.get_by_role("combobox", name="Candidate", exact=True).press("c")  # JupyterLab's key to copy a cell
    screen.sees("The baseline 'guess' is not version 1 of 'copy'")
    expect(screen.button("Promote")).to_be_disabled()
    choose(screen, "Baseline", "copy (in production)")
    press(screen, "Compare", "Promote")
    screen.sees("check is now version 2 of copy.")
    press(screen, "‹ Runs")
    screen.sees("guess 0.500 · think 0.750 · check 1.000")
    screen.sees("$0.0072")
    screen.shoot("run-list")

    screen.tab("Production")
    press(screen, "Open production copy")
    screen.sees("Check.")
    stop_in_firefox("double-click")
    screen.button("Roll back to version 1").dblclick()
    expect(screen.button("Confirm")).to_be_visible()
    assert lab.get_production("copy").version == 2
    press(screen, "Confirm")
    screen.sees("copy is back at version 1, think.")
    screen.sees("Think.")
    expect(screen.view.locator("tbody tr:visible")).to_contain_text(["roll back", "check", "think"])
    screen.shoot("production")
    assert lab.get_production("copy").version == 1


def test_a_click_does_not_overtake_the_typing_while_the_kernel_is_slow(launch, lab, provider, notebook):
    lab.add_endpoint("gpu", provider.url, price=0)
    slowed = "lambda field, state: (time.sleep(0.5), w.Widget.set_state(field, state))"
    notebook.execute(f"import time, ipywidgets as w\nw.Text.set_state = {slowed}\nprint('slow')", 1)
    try:
        screen = launch()
        screen.tab("Models")
        screen.tab("Candidates")
        type_in(screen, Candidate_name="typed", Model="big")
        expect(screen.button("Save candidate")).to_be_enabled()
        retype(screen.view.get_by_label("Model", exact=True).filter(visible=True), "small")
        press(screen, "Save candidate")
        screen.sees("Saved typed.")
        assert lab.get_candidate("typed").producer.models == ["small@gpu"]
    finally:
        notebook.execute("del w.Text.set_state\nprint('quick')", 1)


def test_a_large_upload_arrives_whole_and_no_earlier_file_stands_in(launch, lab, tmp_path):
    screen = launch()
    for name, rows in (("large", 1200), ("small", 2)):
        press(screen, "New suite")
        screen.tab("File")
        type_in(screen, Suite_name=name)
        screen.sees("Upload a file, or give its path.")
        expect(screen.button("Create suite")).to_be_disabled()
        inputs = [f"{n} {'é' * 5000}" for n in range(rows)]
        upload(screen, tmp_path / "cases.csv", "\n".join(["input", *inputs]))
        press(screen, "Create suite")
        screen.sees(f"Saved {name}")
        assert lab.get_dataset(name).cases["input"].tolist() == inputs
        press(screen, "‹ Suites")
        stop_in_firefox("open a file chooser twice")

    press(screen, "New suite")
    screen.tab("Lines")
    lines = screen.view.get_by_label("One case a line")
    lines.focus()
    screen.page.keyboard.insert_text("x" * 4_100_000)
    assert "too much to paste" in lines.evaluate("field => field.validationMessage")
    lines.fill("a\tb")
    type_in(screen, Suite_name="pasted")
    press(screen, "Create suite")
    screen.sees("Saved pasted")


def test_a_tried_prompt_is_sent_once_and_saved_with_its_own_answer_and_grader(launch, served, provider, numbers):
    numbers(2)
    screen = launch()
    press(screen, "Try a prompt")
    expect(screen.button("Send")).to_be_disabled()
    type_in(screen, Prompt="first", Candidate="echo@paid")
    stop_in_firefox("double-click")
    screen.button("Send").dblclick(delay=150)
    expect(screen.view.get_by_label("Expected answer", exact=True)).to_have_value("first")
    type_in(screen, Prompt="second", Budget="1")
    expect(screen.button("Add to suite")).to_be_hidden()
    press(screen, "Send")
    expect(screen.view.get_by_label("Expected answer", exact=True)).to_have_value("second")
    choose(screen, "Suite", "numbers")
    screen.sees("no graders of their own")
    expect(screen.view.get_by_role("combobox", name="Grader")).to_be_hidden()
    choose(screen, "Suite", "(a new suite)")
    choose(screen, "Grader", "contains")
    type_in(screen, Suite_name="kept")
    screen.shoot("trial")
    screen.button("Add to suite").dblclick()
    screen.sees("as case 1 of version 1")
    cases = served.get_dataset("kept").cases
    assert cases[["input", "expected", "grader"]].values.tolist() == [["second", "second", {"type": "contains"}]]
    assert [seen.prompt for seen in provider.seen] == ["first", "second"]


def test_a_run_is_watched_truly_and_stopped_while_a_prompt_waits(launch, served, provider, numbers, gate):
    numbers(200)
    screen = launch()
    press(screen, "Open suite numbers", "Exact")
    type_in(screen, Candidates="echo@paid, slow@paid", Budget="5")
    press(screen, "Estimate", "Start run")
    screen.sees("at risk")
    bar, card = (screen.view.locator(f"{part}:visible").first for part in (".ek-progress", ".ek-facts"))
    spend = re.compile(r"\$\S+ of \$5.00, and \$\S+ at risk")
    until(lambda: spend.findall(bar.inner_text()) == spend.findall(card.inner_text()) != [])
    screen.shoot("at-risk")

    screen.tab("Suites")
    press(screen, "‹ Suites", "Try a prompt")
    type_in(screen, Prompt="waiting", Candidate="slow@paid")
    press(screen, "Send")
    until(lambda: any(seen.prompt == "waiting" for seen in provider.seen))
    screen.tab("Runs")
    press(screen, "Stop")
    screen.sees("stopping")
    gate.set()
    screen.sees("It was cancelled.")
    screen.tab("Suites")
    expect(screen.view.get_by_label("Expected answer", exact=True)).to_have_value("waiting")


def test_a_used_name_starts_nothing_and_a_report_is_replaced_only_on_request(launch, served, numbers, tmp_path):
    numbers(3)
    screen = launch()
    press(screen, "Open suite numbers", "Exact")
    type_in(screen, Candidates="echo@free", Run_name="monday")
    press(screen, "Estimate", "Start run")
    screen.sees("completed")
    screen.tab("Compare")
    screen.sees("There is nothing to compare with.")
    expect(screen.button("Compare")).to_be_disabled()

    screen.tab("Report")
    report = tmp_path / "report.html"
    report.write_text("earlier")
    screen.fill("File for the run's report", str(report))
    press(screen, "Export report")
    screen.sees("exists already")
    screen.shoot("exists")
    assert report.read_text() == "earlier"
    press(screen, "Replace it")
    screen.sees("It opens in any browser")
    assert "echo@free" in report.read_text("utf-8")

    screen.tab("Suites")
    expect(screen.view.get_by_label("Run name")).to_have_value("")
    type_in(screen, Run_name="monday")
    press(screen, "Estimate")
    screen.sees("Run 1 has this name.")
    expect(screen.button("Start run")).to_be_disabled()


def test_a_race_for_the_lowest_cost_offers_its_winner(launch, served, provider, numbers):
    served.add_endpoint("dear", provider.url, price=ek.Price(input=10, output=20))
    served.add_endpoint("cheap", provider.url, price=ek.Price(input=0.1, output=0.2))
    numbers(150)
    screen = launch()
    press(screen, "Open suite numbers", "Race", "Exact")
    choose(screen, "Goal", "Lowest cost")
    type_in(screen, Candidates="echo@dear, echo@paid, echo@cheap", Margin="-0.2", Budget="50")
    press(screen, "Estimate", "Start run")
    screen.sees("goal='cheapest'")
    screen.sees("completed")
    screen.shoot("race")
    screen.tab("Compare")
    press(screen, "Compare", "Promote")
    screen.sees("echo@cheap is now version 1 of numbers.")


def test_a_large_run_opens_without_its_cases_and_long_names_are_whole(launch, lab):
    names = [f"an-organisation/a-model-with-a-very-long-name-{ending}" for ending in ("first", "second", "third")]
    cases = [{"input": f"case {n}.", "expected": "a"} | dict.fromkeys(names, "a") for n in range(3400)]
    lab.run(lab.add_dataset("large", cases), list(map(ek.Recorded, names)), graders="exact", progress=False)
    screen = launch()
    screen.tab("Runs")
    standing = screen.view.get_by_role("cell", name="third 1.000")
    assert standing.evaluate("cell => cell.scrollWidth <= cell.clientWidth")
    press(screen, "Open run 1")
    screen.sees("There are 10,200 results")
    expect(screen.view.locator("article")).to_have_count(0)
    press(screen, "Show the cases")
    screen.sees("Cases 1 to 20 of 3,400")
    screen.tab("Compare")
    assert screen.view.get_by_role("combobox", name="Baseline").bounding_box()["width"] > 5 * len(names[0])


def test_a_suite_without_answers_is_searched_and_offers_no_grader_that_needs_them(launch, lab):
    lab.add_dataset("open", [{"input": f"A {colour} {thing}"} for colour in ("red", "blue") for thing in "xyz"])
    screen = launch()
    press(screen, "Open suite open", "Judge")
    expect(screen.button("Exact")).to_have_count(0)
    screen.tab("Cases")
    search = screen.view.get_by_placeholder("Search cases")
    fill(search, "z blue")
    screen.sees("1–1 of 1")
    top = search.bounding_box()["y"]
    press(screen, "Open case 6")
    opened = screen.view.locator(".ekw-text:visible", has_text="A blue z")
    assert opened.bounding_box()["y"] - top < 100
    press(screen, "‹ Cases")
    expect(search).to_be_visible()


def test_a_restart_leaves_nothing_of_a_tried_prompt(launch, served, provider, gate):
    screen = launch()
    press(screen, "Try a prompt")
    type_in(screen, Prompt="a private question", Candidate="slow@paid")
    press(screen, "Send")
    until(lambda: provider.seen)
    screen.tab("Runs")
    press(screen, "Open run 1")
    expect(screen.button("Stop")).to_be_enabled()
    assert len(ek.Lab(served.path).runs) == 1
    screen.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    until(lambda: served.get_run(1).status == "stopped")
    expect(screen.view).to_have_class(re.compile("disconnected"))
    assert "Run this cell again." in screen.view.evaluate("view => getComputedStyle(view, '::before').content")
    screen.shoot("restarted")
    reopened = ek.Lab(served.path)
    assert (len(reopened.runs), len(reopened.datasets), len(reopened.requests)) == (0, 0, 1)
    assert b"a private question" not in b"".join(path.read_bytes() for path in served.path.glob("*.sqlite"))
