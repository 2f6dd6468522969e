"""The launcher's cases, plots and an interrupt, in a real JupyterLab."""

import io

import pytest
from browser import stop_in_firefox
from PIL import Image
from playwright.sync_api import expect
from test_jupyterlab import open_notebook

import evalkit as ek

pytestmark = pytest.mark.slow

INTERRUPTED = """
def impatient(case):
    raise KeyboardInterrupt
lab.run("numbers", impatient, graders=ek.Exact(), progress=False)
"""


def test_cases_plots_and_an_interrupt(served, numbers, tmp_path):
    def shaky(case):
        return "a bad guess" if case.input in ("3", "24") else case.input

    served.run(
        numbers(30), [ek.Candidate(lambda case: case.input, name="sure"), shaky], graders=ek.Exact(), progress=False
    )
    with open_notebook(tmp_path, "lab.launcher()", "lab.get_run(1).plot();", INTERRUPTED) as lab:
        lab.view = lab.run(0)
        lab.tab("Runs")
        lab.button("Open run 1").click()
        lab.sees("Cases 1 to 20 of 30")
        lab.view.locator("#search").press_sequentially("guess bad")  # a, b and d are the notebook's keys too
        lab.view.locator("#candidate").select_option("shaky")
        expect(lab.view.locator("article h3 > bdi")).to_have_text(["3", "24"])
        expect(lab.view.locator("article").first).to_be_in_viewport()
        expect(lab.page.locator(".jp-CodeCell")).to_have_count(3)
        lab.shoot("cases")

        stop_in_firefox("choose the dark theme")
        plot = lab.run(1).locator("img")
        lab.page.emulate_media(color_scheme="dark")
        expect(lab.page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
        expect(lab.page.locator("#jupyterlab-splash")).to_have_count(0)
        shades = Image.open(io.BytesIO(plot.screenshot())).convert("L").histogram()
        assert sum(shades[:60]) > 0.8 * sum(shades) and sum(shades[200:]) > 100, "light text on a dark ground"

        stopped = lab.run(2)
        expect(stopped).to_have_text(
            "Run 2 was interrupted. Its results are kept, and lab.resume(2) goes on from there."
        )
