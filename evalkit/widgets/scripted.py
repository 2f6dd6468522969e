"""Widgets that a script draws, however slowly the page loads it."""

from importlib.resources import files
from typing import ClassVar

import anywidget
import ipywidgets as w
import traitlets

_ENTRY = """
export default {
  render: async ({ model, el }) => render({ model: await model.widget_manager.get_model(model.get("owner")), el }),
}
"""


def source_of(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


class _Loader(anywidget.AnyWidget):
    _esm = traitlets.Unicode().tag(sync=True)
    _css = traitlets.Unicode().tag(sync=True)
    owner = traitlets.Unicode().tag(sync=True)


class Scripted(w.Box):  # type: ignore[misc]
    """`script` defines `render({ model, el })`, where the model has this widget's traits and messages.

    If a busy page takes over two seconds to load a script, anywidget still draws it, but drops every message to its
    model for good. So anywidget only loads the script, and the model is that of a plain box.
    """

    script: ClassVar[str]
    css: ClassVar[str] = ""

    def __init__(self) -> None:
        super().__init__()
        self.add_class("ekw-scripted")
        self.children = [_Loader(_esm=self.script + _ENTRY, _css=self.css, owner=self.model_id)]
