"""What a lab keeps about a run, as typed records. Their JSON is read and written here alone."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Final, Self

from evalkit.core.marks import alike
from evalkit.core.spec import Form
from evalkit.stats.means import Range

# The kinds of run.
PLAIN: Final = "run"
RACE: Final = "race"
RULES: Final = "rules"
CALL: Final = "call"
ASK: Final = "ask"
META: Final = "meta"
REGRADE: Final = "regrade"

# The goals of a race.
BEST: Final = "best"
CHEAPEST: Final = "cheapest"


@dataclass(frozen=True, kw_only=True)
class GraderRecord:
    name: str
    form: Form
    range: Range | None
    lower_is_better: bool
    judges: list[str]
    """The models that it asks, each with its endpoint."""
    uses_gateway: bool
    signature: str | None
    """The settings of a corpus metric."""

    @classmethod
    def read(cls, stored: Form) -> Self:
        fields = dict(stored)
        if stored["range"]:
            low, high = stored["range"]  # JSON has no infinity, so an open end is stored as null
            fields["range"] = -math.inf if low is None else low, math.inf if high is None else high
        return cls(**fields)

    def same_as(self, other: Self) -> bool:
        return alike(self.form, other.form) and self.judges == other.judges


@dataclass(frozen=True)
class RaceQuestion:
    baseline: str
    margin: float
    confidence: float
    goal: str = BEST


@dataclass(frozen=True, kw_only=True)
class RaceOutcome:
    planned: list[int]
    """How many cases each candidate has been given."""
    over: bool
    winner: str | None
    boundaries: dict[str, float]
    dropped: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class PlanRecord:
    hash: str
    """Of the cases."""
    candidates: list[Form]
    graders: list[GraderRecord]
    routes: dict[str, str]
    """The `model@endpoint` that each target meant."""
    servers: dict[str, str]
    """A digest of each endpoint's URL."""
    mixed: list[str] = field(default_factory=list)
    """The candidates whose code or server changed partway."""
    versions: dict[str, str]
    repeats: int
    seed: int
    concurrency: int | None
    reuse: list[int]
    limit: int | None = None
    """How many cases it takes, if not all."""
    batch: bool = False
    race: RaceQuestion | None
    earlier_tries: int = 0
    """For a race, the tries on its cases that its boundaries allow for."""

    @classmethod
    def read(cls, stored: Form) -> Self:
        fields: Form = {**stored, "graders": [GraderRecord.read(grader) for grader in stored["graders"]]}
        race = fields.pop("options")
        return cls(**fields, race=RaceQuestion(**race) if race else None)

    def form(self) -> Form:
        form = asdict(self)
        form["options"] = form.pop("race") or {}
        return form

    @property
    def steady_candidates(self) -> list[Form]:
        return [candidate for candidate in self.candidates if candidate["name"] not in self.mixed]

    def moved(self, servers: Mapping[str, str]) -> set[str]:
        """The endpoints whose names now mean other servers."""
        return {name for name, _ in self.servers.items() - servers.items()}

    @property
    def names(self) -> list[str]:
        return [candidate["name"] for candidate in self.candidates]


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    id: int
    name: str | None
    kind: str
    dataset: int
    started_at: str
    notes: str | None
    plan: PlanRecord
    outcome: RaceOutcome | None


@dataclass(frozen=True)
class RunState:
    """The parts of a run that change."""

    status: str
    stop_reason: str | None
    budget: float | None
    cost: float
    spent: float
    at_risk: float
