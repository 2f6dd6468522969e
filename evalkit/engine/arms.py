"""The arms of a rules run: each is a candidate that is shown certain rules, or none."""

import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple, Self

from evalkit.candidates.candidate import Candidate
from evalkit.candidates.committee import Committee
from evalkit.candidates.function import FunctionProducer
from evalkit.candidates.prompts import check_wording
from evalkit.candidates.recorded import Recorded
from evalkit.candidates.showing import COMMITTEE, HALF, HIDDEN, PLACEBO, SHOWN
from evalkit.core.errors import InputError, not_found
from evalkit.core.spec import listed

ARMS = (HIDDEN, SHOWN, PLACEBO, HALF, COMMITTEE)
_KIN = {
    "o": "gpt",
    "chatgpt": "gpt",
    "gemma": "gemini",
    "translategemma": "gemini",
    **dict.fromkeys(["mixtral", "ministral", "codestral", "devstral", "magistral", "pixtral"], "mistral"),
    "qwq": "qwen",
    "meta": "llama",
}


class ArmName(NamedTuple):
    """An arm runs as "shown", or as "small@gpu: shown" when there are several candidates."""

    candidate: str
    arm: str

    @classmethod
    def of(cls, name: str) -> Self:
        candidate, _, arm = name.rpartition(": ")
        return cls(candidate, arm)

    def __str__(self) -> str:
        return f"{self.candidate}: {self.arm}" if self.candidate else self.arm


def arms_of(
    candidates: Sequence[Candidate], arms: Sequence[str] | None, committee: Candidate | None, show: str | None
) -> list[Candidate]:
    """By default each candidate's `hidden` and `shown`, and the committee if there is one."""
    if arms is None:
        arms = [HIDDEN, SHOWN] if candidates or not committee else []
        if committee:
            arms.append(COMMITTEE)
    arms = listed(arms)
    _check_arms(candidates, arms, committee)
    if show is not None:
        check_wording(show)
        if set(arms) <= {HIDDEN}:
            raise InputError("show= would have no effect, since no arm shows the rules. Add 'shown' to arms.")
    if set(arms) - {HIDDEN, COMMITTEE}:
        for candidate in candidates:
            _check_showable(candidate, show)
    if len(candidates) > 1:
        pairs = [(candidate, arm) for candidate in candidates for arm in arms if arm != COMMITTEE]
        if committee:
            pairs.append((committee, COMMITTEE))
    else:
        pairs = [(committee if committee and arm == COMMITTEE else candidates[0], arm) for arm in arms]
    return [
        candidate.as_arm(
            str(ArmName(candidate.name if len(candidates) > 1 else "", arm)),
            SHOWN if arm == COMMITTEE else arm,
            show,
        )
        for candidate, arm in pairs
    ]


def _check_arms(candidates: Sequence[Candidate], arms: Sequence[str], committee: Candidate | None) -> None:
    if unknown := [arm for arm in arms if arm not in ARMS]:
        raise not_found("arm", unknown[0], ARMS)
    if committee and not isinstance(committee.producer, Committee):
        raise InputError(f"{committee.name!r} is not a committee. Give ek.Committee(...), or a saved one's name.")
    if (COMMITTEE in arms) != bool(committee):
        raise InputError("The committee arm and committee=ek.Committee(...) go together. Give both, or neither.")
    if not candidates and set(arms) - {COMMITTEE}:
        raise InputError(f"The arms {', '.join(arms)} need a candidate, such as 'model@endpoint'.")


def _check_showable(candidate: Candidate, show: str | None) -> None:
    producer = candidate.producer
    if isinstance(producer, Recorded):
        raise InputError("Recorded outputs cannot be shown the rules. Give arms=['hidden'].")
    if show and isinstance(producer, FunctionProducer) and not producer.uses_gateway:
        raise InputError(f"show= would have no effect on {candidate.name!r}, which words case.rules itself.")


def _family(target: str) -> str:
    model = (target.rpartition("@")[0] or target).rstrip("/").rpartition("/")[2].lower()
    model = re.sub(r"^(ft:|([a-z]+\.)+)", "", model)  # a fine-tune's prefix, or Bedrock's region and maker
    word = re.split(r"[^a-z]", model)[0] or model
    return _KIN.get(word, word)


def warn_of_kinship(judge: str, arms: Sequence[Candidate]) -> None:
    if kin := [model for arm in arms for model in arm.producer.models if _family(model) == _family(judge)]:
        tie = "grades its own outputs" if judge in kin else f"grades {kin[0]!r}, a model of the same family"
        warnings.warn(f"The judge {judge!r} {tie}, and may be lenient. Prefer another judge.", stacklevel=4)
