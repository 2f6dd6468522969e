"""The widgets in a real JupyterLab, on loopback, driven in a headless browser."""

import asyncio
import json
import os
import re
import secrets
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest
from browser import FIREFOX, browser, fill, requests_for
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

PATIENCE_S = 120
HOSTILE = '<img src=x onerror="alert(1)"> costs $5 and $x^2$'
LOADED_LATE = "[anywidget] Failed to initialize model."
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/themes": {"adaptive-theme": True},
}


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return found


@contextmanager
def jupyterlab(folder):
    """Serves `folder`, with settings of its own. Yields the address of notebook.ipynb."""
    own, token = folder / "jupyter", secrets.token_hex(16)
    for name, settings in SETTINGS.items():
        path = own / "JUPYTERLAB_SETTINGS_DIR" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    folders = "JUPYTER_CONFIG_DIR JUPYTER_DATA_DIR JUPYTER_RUNTIME_DIR JUPYTERLAB_SETTINGS_DIR".split()
    environment = os.environ | {name: str(own / name) for name in [*folders, "JUPYTERLAB_WORKSPACES_DIR", "IPYTHONDIR"]}
    options = [
        *("--no-browser", "--allow-root", "--expose-app-in-browser", "--ip=127.0.0.1", "--port=0"),
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]

    def address():
        assert server.poll() is None, (own / "log").read_text()
        found = [re.search(r'"url": "(.+?)"', path.read_text()) for path in own.glob("*/jpserver-*.json")]
        return found and found[0] and found[0][1]

    with (own / "log").open("w") as log:
        command = [sys.executable, "-m", "jupyterlab", *options]
        server = subprocess.Popen(command, cwd=folder, env=environment | {"JUPYTER_TOKEN": token}, stderr=log)
        try:
            yield f"{until(address)}doc/tree/notebook.ipynb?token={token}"
        finally:
            server.terminate()
            server.wait(PATIENCE_S)


class Notebook:
    """With SCREENSHOTS set to a folder, `shoot` saves each view there in both themes, or in Firefox the light one."""

    def __init__(self, page, address):
        self.page, self.view = page, None
        page.set_default_timeout(PATIENCE_S * 1000)
        expect.set_options(timeout=PATIENCE_S * 1000)
        page.goto(address)
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        page.evaluate("jupyterapp.restored.then(() => jupyterapp.shell.collapseLeft())")

    def run(self, index):
        self.page.evaluate(
            """index => { jupyterapp.shell.currentWidget.content.activeCellIndex = index
                          jupyterapp.commands.execute('notebook:run-cell') }""",
            index,
        )
        return self.page.locator(".jp-CodeCell").nth(index).locator(".jp-OutputArea")

    def execute(self, code, cell):
        self.page.evaluate(
            """([code, cell]) => {
                const { model } = jupyterapp.shell.currentWidget.content.widgets[cell]
                model.outputs.clear()
                model.sharedModel.setSource(code) }""",
            [code, cell],
        )
        return self.run(cell)

    def load_scripts_late(self):
        """As on a busy page, where anywidget's two seconds pass before a widget's script has loaded."""
        self.page.evaluate("() => { AbortSignal.timeout = AbortSignal.timeout.bind(AbortSignal, 0) }")

    def button(self, name):
        return self.view.get_by_role("button", name=name, exact=True)

    def tab(self, name):
        self.view.get_by_role("tab", name=name, exact=True).click()

    def fill(self, label, text):
        fill(self.view.get_by_label(label).filter(visible=True), text)

    def sees(self, text):
        expect(self.view.get_by_text(text).filter(visible=True).first).to_be_visible()

    def shoot(self, name):
        themes = ("light",) if FIREFOX else ("dark", "light")
        for theme in themes if (folder := os.environ.get("SCREENSHOTS")) else ():
            self.page.emulate_media(color_scheme=theme)
            expect(self.page.locator("body")).to_have_attribute("data-jp-theme-light", str(theme == "light").lower())
            expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)
            self.view.screenshot(path=Path(folder, f"{name}-{theme}.png"))


@contextmanager
def open_notebook(folder, *cells, kind=Notebook):
    """Opens a notebook of these cells. No page may log an error or ask another host for anything."""
    cells = [f"import evalkit as ek\nlab = ek.Lab('lab')\n{cells[0]}", *cells[1:]]
    document = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    document.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(document, folder / "notebook.ipynb")
    with jupyterlab(folder) as address, browser(width=1180, height=1500) as visit:
        notebook = kind(visit.page, address)
        visit.errors.clear()  # Jupyter's own: it answers 500 if it is asked for its kernels while one starts
        yield notebook
        assert [error for error in visit.errors if error != LOADED_LATE] == []
        assert [url for url in visit.requests if not url.startswith("http://127.0.0.1:")] == []


def test_from_a_new_suite_to_a_promotion_labels_and_the_report(served, provider, tmp_path):
    sums = {f"What is {n} plus {2 * n + 7}?": str(3 * n + 7) for n in range(119)} | {HOSTILE: "none"}
    wrong = set(list(sums)[::3])
    some, the_rest = threading.Event(), threading.Event()

    async def better(seen):
        gate = some if len(provider.asked("better")) <= 20 else the_rest
        while not gate.is_set():
            await asyncio.sleep(0.02)
        return sums[seen.prompt]

    provider.models |= {"current": lambda seen: "I am not sure." if seen.prompt in wrong else sums[seen.prompt]}
    provider.models |= {"better": better}
    busy = "import os, time\nprint('busy')\nwhile not os.path.exists('enough'): time.sleep(0.05)\nprint('free')"
    with open_notebook(tmp_path, "lab.launcher()", busy, "ek.labeller(lab.get_run(1).sample_for_labels(2))") as lab:
        launcher = lab.view = lab.run(0).locator(".ekw-launcher")
        lab.sees("There are no suites yet.")
        lab.shoot("empty")

        lab.button("New suite").click()
        lab.fill("Suite name", "arithmetic")
        lab.fill("Cases as JSON", '[{"input": ""}]')
        lab.button("Create suite").click()
        lab.sees("the input is empty")
        lab.shoot("refusal")
        assert served.datasets.empty
        lab.tab("File")
        content = json.dumps([{"input": question, "expected": answer} for question, answer in sums.items()])
        with lab.page.expect_file_chooser() as chooser:
            lab.view.get_by_role("button", name="Upload a file").click()
        chooser.value.set_files({"name": "sums.json", "mimeType": "application/json", "buffer": content.encode()})
        expect(lab.view.get_by_label("Or a file's path")).to_have_value(re.compile("sums.json"))
        lab.shoot("upload")
        lab.button("Create suite").click()
        lab.sees("120 cases")

        lab.fill("Candidates, separated by commas", "current@paid, better@paid")
        lab.button("Exact").click()
        lab.fill("Budget, USD", "5")
        expect(lab.button("Start run")).to_be_disabled()
        lab.button("Estimate").click()
        lab.sees("worst case")
        lab.shoot("estimate")
        assert provider.seen == []
        lab.button("Start run").click()
        lab.sees("120/240")

        other_cell = lab.run(1)
        expect(other_cell).to_contain_text("busy")
        some.set()
        lab.sees("140/240")
        lab.shoot("running")
        (tmp_path / "enough").touch()
        expect(other_cell).to_contain_text("free")

        lab.button("Stop").click()
        lab.sees(re.compile("stopping|It was cancelled."))
        the_rest.set()
        lab.sees("It was cancelled.")
        lab.shoot("stopped")
        assert served.get_run(1).status == "stopped"
        lab.button("Resume").click()
        lab.sees("completed")
        lab.shoot("completed")

        lab.view.locator("#search").fill("onerror")
        lab.sees("Cases 1 to 1 of 1 that match")
        expect(lab.view.locator("article .field .text").first).to_have_text(HOSTILE)
        expect(lab.view.locator("img, mjx-container")).to_have_count(0)
        lab.shoot("case")

        lab.tab("Compare")
        lab.fill("Margin", "0.5")
        lab.button("Compare").click()
        lab.sees("better@paid cannot be promoted.")
        expect(lab.button("Promote")).to_be_disabled()
        lab.shoot("not-promotable")
        lab.fill("Margin", "0.02")
        lab.button("Compare").click()
        lab.sees("1 of 1 promotable")
        lab.shoot("promotable")
        lab.button("Promote").click()
        lab.sees("better@paid is now version 1 of arithmetic.")
        lab.button("Export report").click()
        lab.sees("comparison-1.html. It opens")
        lab.shoot("promoted")
        assert served.get_production("arithmetic").evidence["margin"] == 0.02

        lab.view = lab.run(2).locator(".ekw-labeller")
        lab.view.get_by_text("Item 1 of 4").click()
        for done, key in enumerate("pfpp", 1):
            lab.page.keyboard.press(key)
            lab.sees(f"{done} labelled")
        lab.shoot("labeller")
        assert sorted(served.get_run(1).sample_for_labels(2).labels["score"]) == [0, 1, 1, 1]

        lab.view = launcher
        lab.button("‹ Runs").click()
        served.run("arithmetic", "gone@free", graders="exact", name="from another process", progress=False)
        lab.sees("failed")
        lab.shoot("runs")
        lab.tab("Suites")
        lab.button("‹ Suites").click()
        lab.button("Try a prompt").click()
        lab.fill("Prompt", "What is 1 plus 9?")
        fill(lab.view.get_by_role("combobox", name="Candidate"), "arithmetic")
        lab.fill("Budget, USD", "0.1")
        lab.button("Send").click()
        expect(lab.view.locator(".ekw-text:visible")).to_have_text("10")
        lab.shoot("trial")
        lab.button("‹ Suites").click()
        lab.sees("1–1 of 1")
        lab.shoot("suites")

    with browser() as seen:
        seen.page.goto((tmp_path / "comparison-1.html").as_uri())
        expect(seen.page.locator("#count")).to_contain_text("120")
        seen.page.locator("#outcome").select_option("won")
        expect(seen.page.locator("#count")).to_contain_text(f"of {len(wrong)}")
        seen.page.locator("#search").fill("What is 3 plus 13?")
        expect(seen.page.locator("#cases > *")).to_have_count(1)
        expect(seen.page.locator("#cases")).to_contain_text("I am not sure.")
    assert (seen.errors, seen.requests) == ([], requests_for(tmp_path / "comparison-1.html"))
