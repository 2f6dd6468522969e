"""A page in headless Chromium or Firefox, with a record of what it logged and fetched."""

import os
import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest
from playwright.sync_api import Page, sync_playwright

FIREFOX = os.environ.get("FIREFOX")


@dataclass
class Visit:
    page: Page
    errors: list = field(default_factory=list)
    """Console errors, uncaught exceptions and dialogs."""
    requests: list = field(default_factory=list)
    """Every address asked for, apart from data: and blob: ones. Firefox leaves out file: ones too."""


def requests_for(*paths):
    """What `Visit.requests` holds for these files."""
    return [] if FIREFOX else [path.as_uri() for path in paths]


def stop_in_firefox(action):
    """Skips the rest of a test."""
    if FIREFOX:
        pytest.skip(f"Playwright cannot {action} in Firefox")


def retype(field, text):
    field.clear()
    field.press_sequentially(text)


def fill(field, text):
    if FIREFOX:  # where `fill` sets the value by script, so that the page hears no beforeinput and no change
        retype(field, text)
    else:
        field.fill(text)


def launch(playwright):
    """The Firefox at the path in FIREFOX, or else the Chromium on PATH, or else Playwright's own."""
    if FIREFOX:
        offline = os.environ | {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}  # or it fetches Mozilla's remote settings
        return playwright.firefox.launch(channel="moz-firefox", executable_path=FIREFOX, env=offline)
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    return playwright.chromium.launch(executable_path=found)


@contextmanager
def browser(*, width=1280, height=900, **options):
    """`options` are those of `Browser.new_page`."""
    with sync_playwright() as playwright, launch(playwright) as launched:
        page = launched.new_page(viewport={"width": width, "height": height}, **options)
        visit = Visit(page)
        page.on("console", lambda message: message.type == "error" and visit.errors.append(message.text))
        page.on("pageerror", lambda error: visit.errors.append(str(error)))
        page.on("dialog", lambda dialog: (visit.errors.append(f"{dialog.type}: {dialog.message}"), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith(("data:", "blob:")) or visit.requests.append(sent.url))
        yield visit
