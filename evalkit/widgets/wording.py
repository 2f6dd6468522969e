"""The library's advice names Python's options. On screen it names the controls that set them."""

import re
from dataclasses import replace

from evalkit.display.view import View

_CONTROLS = {
    "budget=": "Enter a budget.",
    "graders=": "Pick a grader.",
    "price=": "Under Models, save its server with prices, or with 0 if free.",
    "api_key_env": "Enter the key as the API key.",
    "add_endpoint": "If you trust that host, save the server yourself, under Models.",
    "max_tokens": "Under Models, save the candidate with another token limit.",
    "columns=": "Choose the columns in their menus.",
    "sheet=": "Enter one as the sheet.",
    "source_lang=": "Check the source and target languages.",
    "target_lang=": "Check the source and target languages.",
    "guard=": "To refuse such a loss, choose that column as the guard.",
    "another name=": "Save one of them under another name.",
    "labels=": "In a cell, people's labels can correct for its bias.",
    "functions=": "A function can be given only in a cell.",
    "reuse=": "Run the candidates again, together.",
    "lab.get_production(": "Choose the baseline that is in production.",
    "lab.resume(": "Resume goes on from there.",
}
_ALSO = {
    "needs a key.": "Or, under Models, save the server with its key.",
    "There is no endpoint": "Servers are connected under Models.",
}


def in_screen_words(message: str) -> str:
    """A message gives the fault and then the next step. A step that names an option gives way to its control's."""
    fault, *rest = re.split(r"(?<=[.;]) ", message)
    if rest and (step := next((step for option, step in _CONTROLS.items() if option in rest[-1]), None)):
        return f"{' '.join([fault, *rest[:-1]]).rstrip('.;')}. {step}"
    return " ".join([message, *(step for cause, step in _ALSO.items() if cause in message)])


def card(view: View) -> str:
    return replace(view, lead=in_screen_words(view.lead), notes=list(map(in_screen_words, view.notes))).html()
