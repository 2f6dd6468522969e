"""Adds up what foreseen calls would cost."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from evalkit.core.case import Case
from evalkit.core.message import all_images
from evalkit.core.spec import to_json
from evalkit.engine.foresight import KnownOutputs, Size
from evalkit.engine.plan import Plan
from evalkit.gateway.allowance import Allowance, Billing, Lengths
from evalkit.gateway.endpoints import Model
from evalkit.gateway.exchange import BATCH, Foreseen, Usage
from evalkit.gateway.prices import Price
from evalkit.gateway.tariffs import can_batch, tariff_asked
from evalkit.stats.difference import Floats

_GUESSED_REPLY_TOKENS = 200
_BYTES_PER_TOKEN = 4
GUESSED_SIZE = Size(_GUESSED_REPLY_TOKENS * _BYTES_PER_TOKEN, 4096 * _BYTES_PER_TOKEN)

type ReplyLengths = Mapping[tuple[str, bool], float]
"""The mean tokens of the lab's replies, by the model and by whether it was a judge."""


class Alike(NamedTuple):
    """The calls of one case, which stand for those of the cases at these `positions`."""

    calls: Sequence[Foreseen]
    positions: list[int]


def by_size(calls_of: Callable[[Case], Sequence[Foreseen]], cases: Sequence[Case]) -> list[Alike]:
    """Requests of one size cost the same, so each size is priced once."""
    found: dict[tuple[object, ...], Alike] = {}
    for position, case in enumerate(cases):
        calls = calls_of(case)
        if calls and (images := case.input_images):
            calls = [call._replace(request=call.request.showing(images)) for call in calls]
        size = tuple(map(_size, calls))
        if size not in found:
            found[size] = Alike(calls, [])
        found[size].positions.append(position)
    return list(found.values())


def _size(call: Foreseen) -> tuple[object, ...]:
    request = call.request
    tokens = request.usual_input_tokens(), request.most_input_tokens(), request.max_tokens
    images = tuple(map(to_json, all_images(request.messages)))  # each model counts these in its own way
    return call.model, call.reads, call.chance, call.results_bytes, tuple(call.data), tokens, images


@dataclass
class Amount:
    """USD. The earlier replies that calls read are priced last, when their length is known."""

    fixed: float = 0.0
    per_byte: float = 0.0

    def add(self, times: float, fixed: float, per_byte: float) -> None:
        self.fixed += times * fixed
        self.per_byte += times * per_byte

    def given(self, reply_bytes: float) -> float:
        return self.fixed + self.per_byte * reply_bytes


class Tally:
    """The calls of one candidate, or of one grader on its outputs."""

    def __init__(
        self,
        plan: Plan,
        lengths: ReplyLengths,
        work: Sequence[Alike],
        shares: Floats | None = None,
        known: KnownOutputs | None = None,
    ) -> None:
        """`shares` says how much of each case is to be bought, if not all."""
        self._plan, self._lengths, self._known = plan, lengths, known
        self.requests = 0.0
        self.expected, self.worst_case, self.batch_saving = Amount(), Amount(), Amount()
        self.set_aside = 0.0
        """What the dearest request needs to be left of the budget."""
        self.reply_size: Size | None = None
        self.reads_data = False
        self.guessed: set[str] = set()
        self.unbatched: set[str] = set()
        for calls, positions in work:
            bought = len(positions) if shares is None else float(shares[positions].sum())
            for call in calls:
                self._add(call, len(positions), bought)

    def _add(self, call: Foreseen, cases: int, bought: float) -> None:
        model, request = self._plan.directory.resolve(call.model), call.request
        data_bytes, most_data_bytes = self._data_bytes(call)
        usual_in = request.usual_input_tokens() + data_bytes // _BYTES_PER_TOKEN
        most_out = request.max_tokens or model.default_max_tokens
        is_judge = request.schema is not None and not request.needs_schema
        seen = self._lengths.get((model.target, is_judge))
        usual_out = min(most_out, seen or max(_GUESSED_REPLY_TOKENS, 0 if request.schema else usual_in / 2))
        usage, likely = Usage(usual_in, round(usual_out)), bought * call.chance

        if can_batch(model, request):
            self._add_saving(model, call, usage, likely)
            request = replace(request, batched=self._plan.batch)
        elif self._plan.batch and not model.is_free:
            self.unbatched.add(model.target)

        allowance = Allowance(model, request, Billing(), Lengths(longest=usage.output), call.results_bytes + data_bytes)
        price = model.price(allowance.input_tokens, tariff_asked(model, request))
        self.requests += likely
        self.expected.add(likely, price.cost(usage), _per_byte_read(call, price))
        worst_case = allowance.worst_case(most_out) + allowance.price.worst_case(most_data_bytes - data_bytes, 0)
        self.worst_case.add(cases, worst_case, allowance.price.worst_case(call.reads, 0))

        longest = max(most_out * _BYTES_PER_TOKEN, self.reply_size.longest if self.reply_size else 0)
        self.reply_size = Size(usual_out * _BYTES_PER_TOKEN, longest)
        if bought and not model.is_free:
            self.set_aside = max(self.set_aside, allowance.need().least)
            self.reads_data |= bool(call.data)
            if seen is None:
                self.guessed.add(model.target)

    def _add_saving(self, model: Model, call: Foreseen, usage: Usage, times: float) -> None:
        tariff = tariff_asked(model, call.request)
        full, batched = model.price(usage.input, tariff), model.price(usage.input, tariff._replace(tier=BATCH))
        per_byte = _per_byte_read(call, full) - _per_byte_read(call, batched)
        self.batch_saving.add(times, full.cost(usage) - batched.cost(usage), per_byte)

    def _data_bytes(self, call: Foreseen) -> tuple[int, int]:
        """The usual and the most that the output's data adds to the prompt."""
        sizes = [self._known.size_of(path) if self._known else GUESSED_SIZE for path in call.data]
        return round(sum(size.usual for size in sizes)), round(sum(size.longest for size in sizes))


def _per_byte_read(call: Foreseen, price: Price) -> float:
    return call.reads * price.input / 1e6 / _BYTES_PER_TOKEN
