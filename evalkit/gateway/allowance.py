"""How much money a request sets aside, and the token limit that goes with it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from evalkit.gateway.budget import Need
from evalkit.gateway.endpoints import Model
from evalkit.gateway.exchange import Reply, Request
from evalkit.gateway.prices import listed_window
from evalkit.gateway.tariffs import dearest_tariff

_KEEP_TO_LIMITS = ("openai", "anthropic", "google")
_UNLIMITED_TOKENS = 16_384  # what a server that ignores the limit is taken to write
_GROK_THAT_REASONS = re.compile(r"grok-(?!2|3(?!-mini)|.*non-reasoning)")
_FEWEST_TOKENS = 64
_MODEST_TOKENS = 256
_REPLIES_TO_GO_BY = 10
_HEADROOM = 8  # a reply that is cut is bought twice, and asking again favours short ones, so it has to be rare


@dataclass(slots=True)
class Billing:
    """How a model has billed in this run."""

    has_replied: bool = False
    excess: float = 1.0
    """Above 1 if the server ignores the token limit, or adds a long prompt or a charge of its own."""


@dataclass(slots=True)
class Lengths:
    """The replies that one candidate has had from a model, in one role and step."""

    count: int = 0
    longest: int = 0

    def note(self, tokens: int) -> None:
        self.count += 1
        self.longest = max(self.longest, tokens)


class Allowance:
    """A user's `max_tokens` is kept to. The default limit is ours, so it gives way to what the budget can cover."""

    def __init__(self, model: Model, request: Request, billing: Billing, lengths: Lengths, to_come: int = 0) -> None:
        """`to_come` is for an estimate: input tokens that the request does not hold yet."""
        self._model, self._billing, self._lengths = model, billing, lengths
        self.is_underway = False
        self.input_tokens = request.most_input_tokens(model.name) + to_come
        self.full_limit = model.default_max_tokens if request.max_tokens is None else request.max_tokens
        self.price = model.price(self.input_tokens, dearest_tariff(model, request))
        self._fewest = _FEWEST_TOKENS + _thinking_tokens(request) if request.max_tokens is None else self.full_limit
        self._whatever_the_limit = _unlimited_reasoning(model, request)

    def worst_case(self, limit: int) -> float:
        return self.price.worst_case(self.input_tokens, max(limit, self._whatever_the_limit)) * self._billing.excess

    def need(self) -> Need:
        full = self.worst_case(self.full_limit)
        least = min(full, self.worst_case(max(self._fewest, self._lengths.longest)))
        if not self._billing.has_replied and self._model.endpoint.provider not in _KEEP_TO_LIMITS:
            wary = max(full, self.worst_case(_UNLIMITED_TOKENS))
            return Need(wary, wary, least, self.is_underway)
        if self._lengths.count < _REPLIES_TO_GO_BY:
            return Need(full, full, least, self.is_underway)
        return Need(full, self._modest(), least, self.is_underway)

    def _modest(self) -> float:
        ample = max(self._fewest, _MODEST_TOKENS, _HEADROOM * self._lengths.longest)
        return self.worst_case(min(self.full_limit, ample))

    def in_crowd(self, free: float) -> float:
        """What it takes in a batch that `free` cannot cover whole. Even the first must show how long replies are."""
        return max(self._modest(), min(self.need().modest, free / (_REPLIES_TO_GO_BY + 1)))

    def limit_for(self, amount: float) -> int:
        """The token limit that so much money covers."""
        if not self.price.output or amount >= self.worst_case(self.full_limit):
            return self.full_limit
        covered = (amount - self.worst_case(0)) / self._billing.excess / self.price.output * 1e6
        return min(self.full_limit, max(self._fewest, int(covered + 1e-6)))

    def learn(self, reply: Reply, cost: float, limit: int) -> None:
        self._billing.has_replied = True
        if cost > self.worst_case(limit) > 0:
            self._billing.excess *= 1.25 * cost / self.worst_case(limit)
        self._lengths.note(reply.usage.output if reply.usage else limit)
        if reply.cut_off:
            self._fewest = max(self._fewest, 2 * limit)


def _fields(request: Request) -> Mapping[str, object]:
    return request.relayed.body if request.relayed else request.params or {}


def _unlimited_reasoning(model: Model, request: Request) -> int:
    """Grok's token limit leaves its reasoning out, wherever it is served. Only the context window ends that."""
    name = model.name.lower().rpartition("/")[2]
    if not _GROK_THAT_REASONS.search(name):
        return 0
    # xAI refuses this if the model cannot keep to it. Another host might drop it.
    is_off = model.endpoint.provider == "x-ai" and _fields(request).get("reasoning_effort") == "none"
    return 0 if is_off else listed_window("x-ai", name)


def _thinking_tokens(request: Request) -> int:
    """Anthropic refuses a limit that is not above these."""
    thinking = _fields(request).get("thinking")
    tokens = thinking.get("budget_tokens") if isinstance(thinking, Mapping) else 0
    return tokens if isinstance(tokens, int) else 0
