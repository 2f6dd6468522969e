"""The labelling widget. It shows one item at a time, and labelling.js turns keys into labels."""

import math
from typing import NamedTuple

import traitlets

from evalkit.agreement.labelling import Labelling
from evalkit.agreement.rota import Rota
from evalkit.core.errors import EvalkitError, InputError, not_found
from evalkit.core.spec import Form, check_number, check_text, takes_known_options
from evalkit.display.format import text_of
from evalkit.display.view import templates, transcripts_html
from evalkit.widgets.controls import STYLE, number
from evalkit.widgets.scripted import Scripted, source_of

MODES = ("pass_fail", "score", "errors")
_DIRECTION = templates().get_template("direction.js").render()


@takes_known_options
def labeller(
    items: Labelling,
    *,
    mode: str = "pass_fail",
    score_range: tuple[float, float] | None = None,
    rater: str | None = None,
    overlap: float = 0.0,
) -> Labeller:
    """A widget to label a draft gold set or a run's sample, blind and by keyboard. Each label is saved at once.

    Args:
        items: What to label, from `lab.add_gold(..., draft=True)` or `run.sample_for_labels(n)`.
        mode: `"pass_fail"`, `"score"` for a number, or `"errors"` for spans with severities. With the first, an item
            with rules is labelled rule by rule, and a pair as first, second or tie.
        score_range: The lowest and highest score to accept, with `mode="score"`. A sample has its grader's by default.
        rater: Who is labelling. Each name's labels are kept apart, and hidden from the others.
        overlap: The share of the cases that every rater labels, to measure their agreement. The rest are shared out.

    Returns:
        The widget, which opens at the first item that needs this person's label.

    Example:
        sample = run.sample_for_labels(50)
        ek.labeller(sample, rater="first", overlap=0.2)
    """
    if not isinstance(items, Labelling):
        raise InputError(
            f"A {type(items).__name__} cannot be labelled. Give run.sample_for_labels(n) or a draft gold set."
        )
    if mode not in MODES:
        raise not_found("mode", mode, MODES)
    if score_range is not None:
        if mode != "score" or not isinstance(score_range, tuple | list) or len(score_range) != 2:
            raise InputError(f"score_range={score_range!r} must be (lowest, highest), and goes with mode='score'.")
        check_number("The lowest score", score_range[0], -math.inf)
        check_number("The highest score", score_range[1], score_range[0])
    check_text("rater", rater, optional=True)
    check_number("overlap", overlap, 0, 1)
    if overlap and not rater:
        raise InputError("overlap= needs rater=, a name for each person, to keep their labels of one item apart.")
    if scale := items._scale:
        if score_range and not scale.limits[0] <= score_range[0] <= score_range[1] <= scale.limits[1]:
            raise InputError(f"score_range={score_range!r} is not within this run's scale, {scale}. Leave it out.")
        if mode == "errors" and not scale.takes_errors:
            raise InputError(
                f"Errors give no score on this run's scale, {scale}. Use mode='pass_fail' or 'score', or mark them "
                "in a gold set: lab.add_gold(name, sample, draft=True)."
            )
    return Labeller(items, mode, score_range, rater, overlap)


class _Change(NamedTuple):
    at: int
    before: Form | None
    after: Form | None


class Labeller(Scripted):
    """`view` is all that the browser is told: one item's texts and label, and nothing of whose output it is."""

    script = _DIRECTION + source_of("labelling.js")
    css = STYLE
    view = traitlets.Dict().tag(sync=True)

    def __init__(
        self, holder: Labelling, mode: str, score_range: tuple[float, float] | None, rater: str | None, overlap: float
    ) -> None:
        super().__init__()
        self._holder, self._mode, self._range, self._rater = holder, mode, score_range, rater
        self._items = holder.items.to_dict("records")
        self._rota = Rota(holder, rater, overlap)
        self._changes: list[_Change] = []
        self._go(self._rota.next_after(-1))
        self._show()
        self.on_msg(lambda _, message, __: self._obey(message))

    def __repr__(self) -> str:
        return f"A labeller of {len(self._items):,} items. It needs a running notebook."

    def _obey(self, message: Form) -> None:
        """A message about the item `id` may `save` a judgement, `move` by a step or to "unlabelled", or `undo`."""
        refusal = ""
        try:
            if message["id"] != self.view["id"]:
                raise InputError("Nothing was done: another view of this labeller had moved on.")
            if "save" in message:
                self._save(message["save"])
            elif message.get("undo") and self._changes:
                self._undo()
            self._rota.refresh()
            if step := message.get("move"):
                self._go(self._rota.next_after(self._at) if step == "unlabelled" else self._at + step)
        except EvalkitError as error:
            refusal = str(error)
            self._rota.refresh()
        self._show(refusal)

    def _save(self, given: Form) -> None:
        if "score" in given:
            if (score := number("The score", given["score"])) is None:
                raise InputError("There is no score to save. Type one first.")
            if self._range:
                check_number("The score", score, *self._range)
            given = {"score": score}
        item, before = self.view["id"], self.view["saved"]
        after = self._holder._checked(item, **given)
        self._holder._save({item: after}, self._rater, seen={item: before})
        if after != before:
            self._changes.append(_Change(self._at, before, after))

    def _undo(self) -> None:
        change = self._changes.pop()
        item = self._items[change.at]["id"]
        self._go(change.at)
        self._holder._save({item: change.before}, self._rater, seen={item: change.after})

    def _go(self, at: int) -> None:
        self._at = min(max(at, 0), len(self._items) - 1)
        self._rota.turn_to(self._items[self._at]["id"])

    def _show(self, refusal: str = "") -> None:
        item, rota = dict(self._items[self._at]), self._rota
        name, rules = item.pop("id"), item.pop("rules", None) or {}
        texts = {column: text_of(value) for column, value in item.items() if value is not None}
        transcripts = transcripts_html(self._holder._transcripts(name))
        scale = "from {:g} to {:g}".format(*self._range) if self._range else str(self._holder._scale or "")
        read_only = self._holder.read_only
        self.view = {
            "turn": self.view.get("turn", 0) + 1,  # so that every message gets an answer, even one that changes nothing
            "mode": self._mode,
            "scale": scale,
            "rater": self._rater,
            "read_only": read_only,
            "position": self._at + 1,
            "total": len(self._items),
            "labelled": len(rota.stored),
            "left": rota.left,
            "shared": len(rota.agreed),
            "agreed": sum(rota.agreed),
            "id": name,
            "texts": texts,
            "transcripts": transcripts,
            "rules": [{"id": rule, "text": text} for rule, text in rules.items()],
            "has_source": isinstance(item["input"], str) and "input" not in transcripts,
            "saved": rota.own.get(name),
            "others": len(rota.stored.get(name, ())) - (name in rota.own),
            "can_undo": bool(self._changes),
            "refusal": refusal,
        }
