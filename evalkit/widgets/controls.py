"""The parts that the launcher's pages are made of. Their looks are in style.css."""

from collections.abc import Callable, Iterable, Mapping
from html import escape
from typing import Any
from weakref import WeakValueDictionary

import ipywidgets as w
import traitlets

from evalkit.core.errors import InputError
from evalkit.display.format import text_of
from evalkit.readers.formats.cells import read_numbers
from evalkit.widgets.scripted import source_of

STYLE = source_of("style.css")

_needed = WeakValueDictionary[str, Any]()


def styled(widget: Any, classes: str) -> Any:
    for name in classes.split():
        widget.add_class(f"ekw-{name}")
    return widget


def row(*children: Any) -> Any:
    return styled(w.Box(children), "row")


class Column(w.Box):  # type: ignore[misc]
    """Controls from top to bottom. Every page is one."""

    def __init__(self, *children: Any) -> None:
        super().__init__(children)
        styled(self, "column")


def show(widget: Any, visible: object = True) -> None:
    widget.layout.display = None if visible else "none"


def note(text: str, kind: str = "hint") -> str:
    """`kind` is hint, title, heading, good, warn or bad."""
    role = ' role="alert"' if kind == "bad" else ""
    return f'<div class="ekw-{kind}" dir="auto"{role}>{escape(text)}</div>' if text else ""


def texts(by_heading: Mapping[Any, object]) -> str:
    """Whole texts side by side."""
    parts = (
        note(name, "heading") + note(text_of(text), "text")
        for name, text in by_heading.items()
        if text not in (None, "")
    )
    return f'<div class="ekw-texts">{"".join(f"<div>{part}</div>" for part in parts)}</div>'


def button(label: str, action: Callable[[], object], classes: str = "", *, disabled: bool = False) -> Any:
    def click(control: Any) -> None:
        if not control.disabled:  # a click can be on its way as the button is disabled
            action()

    control = styled(w.Button(description=label, disabled=disabled), classes)
    control.on_click(click)
    return control


def field(label: str, placeholder: str = "", value: str = "", *, rows: int = 1, classes: str = "") -> Any:
    """Sent when it is left: keystrokes are held back while the kernel is busy, and a click would overtake them."""
    kind, size = (w.Text, {}) if rows == 1 else (w.Textarea, {"rows": rows})
    return styled(kind(value, description=label, placeholder=placeholder, continuous_update=False, **size), classes)


def given(control: Any) -> str | None:
    return control.value.strip() or None


def needed(*fields: Any) -> list[Any]:
    """Fields that a button waits for. They are also sent as soon as they are filled or emptied."""
    _needed.update({control.model_id: control for control in fields})
    return [styled(control, f"needed id-{control.model_id}") for control in fields]


def catch_up(model_id: str, text: str) -> None:
    """Gives a needed field the text that it was left with, which its own message may not have brought yet."""
    if control := _needed.get(model_id):
        control.value = text


def number(what: str, typed: str) -> float | None:
    (found,), faults = read_numbers([typed.strip().removeprefix("$")])
    if faults:
        raise InputError(f"{what} {faults[0]}.")
    return found


def watch(controls: Iterable[Any], action: Callable[[], object]) -> None:
    for control in controls:
        control.observe(lambda _: action(), "value")


def offer(dropdown: Any, options: list[Any]) -> None:
    """Changes a dropdown's options, and keeps its choice if that is still among them."""
    if list(dropdown.options) != options:
        chosen = dropdown.value
        dropdown.options = options
        dropdown.value = chosen if chosen in options else next(iter(options), None)


def tabs(pages: dict[str, Any]) -> Any:
    return w.Tab(list(pages.values()), titles=list(pages))


class Needs(w.HTML):  # type: ignore[misc]
    """Disables a button while it could only refuse, and says why. `missing` is asked again when a control changes."""

    def __init__(self, control: Any, missing: Callable[[], str], *controls: Any) -> None:
        super().__init__()
        self._button, self._missing = control, missing
        watch(controls, self.check)
        self.check()

    def check(self) -> None:
        reason = self._missing()
        self._button.disabled, self.value = bool(reason), note(reason)


class Confirmed(w.Box):  # type: ignore[misc]
    """A button for what cannot be undone. It acts only after a second, separate click."""

    def __init__(self, label: str, action: Callable[[], object]) -> None:
        def act() -> None:
            self.withdraw()
            action()

        self._first = button(label, lambda: self._ask(asking=True), "danger")
        self._yes, self._no = button("Confirm", act, "danger"), button("Cancel", self.withdraw)
        super().__init__([self._first, self._no, self._yes])
        styled(self, "row")
        self.withdraw()

    def withdraw(self, label: str = "") -> None:
        self._first.description = label or self._first.description
        self._ask(asking=False)

    def _ask(self, *, asking: bool) -> None:
        self._first.disabled, self._yes.disabled = asking, not asking
        show(self._yes, asking)
        show(self._no, asking)


class Chips(w.Box):  # type: ignore[misc]
    """Several choices. `value` has them in the order in which they were picked."""

    children: Any
    value = traitlets.List(traitlets.Unicode())

    def __init__(self, options: Iterable[str] = ()) -> None:
        super().__init__()
        styled(self, "row chips")
        self.offer(options)

    def offer(self, options: Iterable[str]) -> None:
        known = {chip.description: chip for chip in self.children}
        self.children = [known.get(name) or self._chip(name) for name in options]
        self.value = [name for name in self.value if known[name] in self.children]

    def _chip(self, name: str) -> Any:
        def toggle() -> None:
            others = [other for other in self.value if other != name]
            self.value = [*others, name] if chip.value else others

        chip = w.ToggleButton(description=name)
        watch([chip], toggle)
        return chip
