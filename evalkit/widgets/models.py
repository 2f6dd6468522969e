"""The Models tab: the servers that a lab can reach, and the candidates saved on them."""

import os
import re
from typing import Any

import ipywidgets as w
import pandas as pd

from evalkit.api.lab import Lab
from evalkit.core.errors import InputError
from evalkit.gateway.endpoints import PROTOCOLS, WELL_KNOWN
from evalkit.widgets.calls import Outcome, StandIn, ek
from evalkit.widgets.controls import (
    Column,
    Confirmed,
    Needs,
    button,
    field,
    given,
    needed,
    note,
    number,
    offer,
    row,
    show,
    styled,
    tabs,
    watch,
)
from evalkit.widgets.listing import Listing

_OWN = "Your own"


class Models(Column):
    def __init__(self, lab: Lab) -> None:
        self._parts = styled(tabs({"Servers": Servers(lab), "Candidates": Candidates(lab)}), "inner")
        super().__init__(self._parts)
        self._parts.observe(lambda _: self.refresh(), "selected_index")

    def refresh(self) -> None:
        self._parts.children[self._parts.selected_index].refresh()


class Saved(Column):
    """A list of named things, above the form that adds, replaces or deletes one."""

    def __init__(self, lab: Lab, noun: str, empty: str) -> None:
        super().__init__()
        self._lab, self._calls, self._noun = lab, StandIn.for_lab(lab), noun
        self._name, self._outcome = field(f"{noun.capitalize()} name"), Outcome()
        self._listing = Listing(noun, lambda page: page, lambda saved: self._load(saved["name"]), empty=empty)

    def _lay_out(self, required: list[Any], *rows: Any) -> None:
        def missing() -> str:
            blank = [control.description for control in required if not given(control)]
            return f"Fill in: {', '.join(blank)}." if blank else ""

        save = button(f"Save {self._noun}", self._save, "primary")
        self._delete = Confirmed(f"Delete {self._noun}", self._remove)
        self._taken = w.HTML(note(f"Saving replaces this {self._noun}, with any settings not shown here.", "warn"))
        actions = row(save, self._delete, Needs(save, missing, *needed(*required)), self._taken)
        self.children = [self._listing] if self._lab.read_only else [self._listing, *rows, actions, self._outcome]
        watch([self._name], self.refresh)
        watch([self._name], self._delete.withdraw)

    def refresh(self) -> None:
        table = self._table()
        self._listing.hold(table)
        for control in (self._taken, self._delete):
            show(control, given(self._name) in set(table["name"]))

    def _save(self) -> None:
        with self._outcome.action():
            self._outcome.say(self._add(self._name.value.strip()))
            self._name.value = ""

    def _remove(self) -> None:
        with self._outcome.action():
            name = self._name.value.strip()
            self._outcome.make(self._deletion(name))
            self._outcome.say(f"Deleted {name}. The runs that used it stay.")
            self._name.value = ""

    def _table(self) -> pd.DataFrame:
        raise NotImplementedError

    def _load(self, name: str) -> None:
        raise NotImplementedError

    def _add(self, name: str) -> str:
        """Saves what the form holds, and says so."""
        raise NotImplementedError

    def _deletion(self, name: str) -> StandIn:
        raise NotImplementedError


class Servers(Saved):
    def __init__(self, lab: Lab) -> None:
        super().__init__(lab, "server", "No server is connected yet. Choose a provider, or give an address.")
        providers = [name for name, endpoint in WELL_KNOWN.items() if endpoint.url]
        self._provider = w.Dropdown(description="Provider", options=[_OWN, *providers])
        self._url = field("Address", "http://localhost:8000/v1", classes="wide")
        self._protocol = w.Dropdown(description="Protocol", options=PROTOCOLS)
        self._key = w.Password(description="API key", placeholder="if it needs one", continuous_update=False)
        self._variable = field("Key's environment variable", "optional")
        self._prices = [field(f"{side} price", classes="narrow") for side in ("Input", "Output")]
        hint = (
            "Prices are USD per million tokens: 0 for a free server, and blank for a provider's list prices. "
            "The key is never stored: it is kept in its variable until the kernel restarts."
        )
        where = row(self._provider, self._name, self._url, self._protocol)
        self._lay_out([self._name, self._url], where, row(self._key, self._variable, *self._prices), w.HTML(note(hint)))
        watch([self._provider], self._take_provider)

    def _take_provider(self) -> None:
        if known := WELL_KNOWN.get(self._provider.value):
            self._fill(known.form())

    def _load(self, name: str) -> None:
        self._fill(self._lab.endpoints.set_index("name", drop=False).loc[name].dropna().to_dict())

    def _fill(self, server: dict[Any, Any]) -> None:
        self._name.value, self._url.value, self._key.value = server["name"], server["url"], ""
        self._protocol.value, self._variable.value = server.get("protocol", "openai"), server.get("api_key_env") or ""
        for control, side in zip(self._prices, ("input", "output"), strict=True):
            control.value = str((server.get("price") or {}).get(side, ""))

    def _table(self) -> pd.DataFrame:
        servers = self._lab.endpoints
        keys, prices = servers["api_key_env"].map(_key_state), servers["price"].map(_price_in_words)
        return servers[["name", "url", "protocol"]].assign(key=keys, price=prices).rename(columns={"url": "address"})

    def _add(self, name: str) -> str:
        prices = [number(f"The {control.description.lower()}", control.value) for control in self._prices]
        if prices.count(None) == 1:
            raise InputError("Only one price is given. Give both, or neither.")
        price = None if None in prices else ek.Price(input=prices[0], output=prices[1])
        key, variable = given(self._key), given(self._variable)
        if key and not variable:  # a name of its own, so that no other server's key is replaced
            variable = f"EVALKIT_{re.sub(r'\W', '_', name.upper())}_API_KEY"
        options = {"protocol": self._protocol.value, "api_key_env": variable, "price": price}
        self._outcome.make(self._calls.add_endpoint(name, self._url.value.strip(), **options))
        if key and variable:
            os.environ[variable] = key
        self._provider.value = _OWN
        self._fill({"name": "", "url": ""})
        return f"Saved {name}. Its models are now named model@{name}."

    def _deletion(self, name: str) -> StandIn:
        return self._calls.delete_endpoint(name)


def _key_state(variable: object) -> str:
    if not isinstance(variable, str):
        return "none"
    return "set" if os.environ.get(variable) else "missing"


def _price_in_words(price: object) -> str:
    if not isinstance(price, dict):
        return "list prices, if known"
    return f"${price['input']:g} in, ${price['output']:g} out" if "input" in price else "by model"


class Candidates(Saved):
    def __init__(self, lab: Lab) -> None:
        super().__init__(
            lab, "candidate", "No candidate is saved yet. A candidate is a model with a prompt and limits."
        )
        self._model, self._server = field("Model"), w.Dropdown(description="Server")
        self._system = field("System prompt", "optional", rows=3, classes="wide")
        self._prompt = field("Prompt", "{input}, and other columns in braces", rows=3, classes="wide")
        self._limit, self._temperature = (
            field(label, "optional", classes="narrow") for label in ("Token limit", "Temperature")
        )
        first = row(self._name, self._model, self._server, self._limit, self._temperature)
        self._lay_out([self._name, self._model], first, row(self._system, self._prompt))
        self._added: list[str] = []

    def refresh(self) -> None:
        added = list(self._lab.endpoints["name"])[::-1]
        offer(self._server, list(dict.fromkeys([*added, *WELL_KNOWN])))
        if added and not self._added:
            self._server.value = added[0]
        self._added = added
        super().refresh()

    def _table(self) -> pd.DataFrame:
        saved = self._lab.candidates
        steps = [_only_step(steps) or {"model": "several"} for steps in saved["steps"]]
        table = pd.DataFrame(steps, columns=["model", "system", "prompt", "max_tokens"], dtype=object).fillna("")
        return saved[["name"]].join(table).rename(columns={"max_tokens": "token limit"})

    def _load(self, name: str) -> None:
        step = _only_step(self._lab.get_candidate(name).form().get("steps"))
        model, at, server = step.get("model", "").rpartition("@")
        if at and server in self._server.options:
            self._model.value, self._server.value = model, server
        else:
            self._model.value = step.get("model", "")
        self._name.value = name
        settings = {"system": self._system, "prompt": self._prompt, "max_tokens": self._limit}
        for setting, control in (settings | {"temperature": self._temperature}).items():
            control.value = str(step.get(setting, ""))

    def _add(self, name: str) -> str:
        model, limit = self._model.value.strip(), number("The token limit", self._limit.value)
        call = self._calls.add_candidate(
            name,
            model if "@" in model[1:] else f"{model}@{self._server.value}",
            system=given(self._system),
            prompt=given(self._prompt),
            max_tokens=int(limit) if limit and limit % 1 == 0 else limit,
            temperature=number("The temperature", self._temperature.value),
        )
        self._outcome.make(call)
        return f"Saved {name}. Open a suite to run it."

    def _deletion(self, name: str) -> StandIn:
        return self._calls.delete_candidate(name)


def _only_step(steps: object) -> dict[str, Any]:
    """Empty for a committee or a longer workflow, which the form cannot hold."""
    return steps[0] if isinstance(steps, list) and len(steps) == 1 else {}
