"""A page in headless Chromium, with a record of what it logged and fetched."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field

from playwright.sync_api import Page, sync_playwright


@dataclass
class Visit:
    page: Page
    errors: list = field(default_factory=list)
    """Console errors, uncaught exceptions and dialogs."""
    requests: list = field(default_factory=list)
    """Every address asked for, apart from data: and blob: ones."""


@contextmanager
def browser(*, width=1280, height=900, **options):
    """Uses the Chromium on PATH, or else Playwright's own. `options` are those of `Browser.new_page`."""
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=found) as chromium:
        page = chromium.new_page(viewport={"width": width, "height": height}, **options)
        visit = Visit(page)
        page.on("console", lambda message: message.type == "error" and visit.errors.append(message.text))
        page.on("pageerror", lambda error: visit.errors.append(str(error)))
        page.on("dialog", lambda dialog: (visit.errors.append(f"{dialog.type}: {dialog.message}"), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith(("data:", "blob:")) or visit.requests.append(sent.url))
        yield visit
