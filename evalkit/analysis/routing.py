"""Which endpoint serves a model best, going by the lab's own runs."""

from math import isfinite, nan

import numpy as np
import orjson
import pandas as pd

from evalkit.core.errors import InputError, NotFound
from evalkit.core.forms import check_number
from evalkit.core.status import COMPLETED
from evalkit.models.endpoints import Directory
from evalkit.runs.plan import PLAIN
from evalkit.runs.scores import scale_of, weighted_mean
from evalkit.runs.tables import Tables
from evalkit.stats.means import range_of
from evalkit.store.database import Store


def quality(store: Store) -> pd.DataFrame:
    """Only candidates written as `model@endpoint` count, since a bare model does not choose its endpoint."""
    found: dict[str, tuple[object, ...]] = {}
    completed = """SELECT runs.id, datasets.name, plan FROM runs JOIN datasets ON datasets.id = runs.dataset
                   WHERE status = ? AND kind = ? ORDER BY runs.id DESC"""
    for run, dataset, stored in store.tuples(completed, COMPLETED, PLAIN):
        plan = orjson.loads(stored)
        steps = {index: form["steps"] for index, form in enumerate(plan["candidates"]) if "steps" in form}
        targets = {index: own[0]["model"] for index, own in steps.items() if len(own) == 1 and "@" in own[0]["model"]}
        if set(targets.values()) <= found.keys():
            continue
        tables, grader = Tables(store, run), plan["graders"][0]
        means = tables.by_case(tables.results(texts=False), 0)
        low, high = range_of(means, scale_of(grader))
        for index, target in targets.items():
            scaled = (weighted_mean(means[index], tables.cases["weight"].to_numpy()) - low) / (high - low)
            if isfinite(scaled):
                model, _, endpoint = target.rpartition("@")
                found.setdefault(
                    target, (model, endpoint, 1 - scaled if grader["lower_is_better"] else scaled, run, dataset)
                )
    return pd.DataFrame(sorted(found.values()), columns=["model", "endpoint", "quality", "run_id", "dataset"])


def route(store: Store, model: str, sort: str, min_quality: float | None) -> pd.DataFrame:
    if sort not in ("quality", "price"):
        raise InputError(f"sort={sort!r} must be 'quality' or 'price'.")
    check_number("min_quality", min_quality, 0, 1)
    directory, measured = Directory.of(store), quality(store)
    known: dict[str, float] = dict(
        measured[measured["model"] == model][["endpoint", "quality"]].itertuples(index=False)
    )
    rows = []
    for place in directory.places(model):
        tiers = directory.endpoint(place).tiers(model)
        rows.append((place, known.get(place, nan), tiers[0][1].input + tiers[0][1].output if tiers else nan))
    if not rows:
        raise NotFound(f"No endpoint is known to serve {model!r}. Name it in add_endpoint(..., models=[...]).")
    table = pd.DataFrame(rows, columns=["endpoint", "quality", "price"]).sort_values("price", kind="stable")
    table = table[~(table["quality"] < (min_quality or 0))].reset_index(drop=True)
    order, places = np.arange(len(table)), table["quality"].dropna()
    if sort == "quality":  # an unmeasured endpoint keeps the place that its price gives it
        order[places.index] = places.sort_values(ascending=False, kind="stable").index
    return table.iloc[order].reset_index(drop=True)
