"""The race rule's savings and errors, on real and simulated scores: python benchmarks/race.py [RACES] [--lab]

The saving is the calls of a full run, baseline included, over the mean calls of a race. With `--lab`, each race goes
through `lab.race`, with default settings and models behind a loopback provider, and every request is counted.
"""

import argparse
import re
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

import evalkit as ek
from evalkit.engine.plan import shuffled
from evalkit.stats.race import Field, Race

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def shared_difficulty(accuracies, cases, rng):
    """Pass/fail scores for a baseline at 70% and its challengers. Equal candidates disagree on 16% of cases."""
    thresholds = np.hypot(1, 0.45) * norm.ppf([0.7, *accuracies])[:, None]
    return 1.0 * (rng.normal(size=cases) + 0.45 * rng.normal(size=(len(thresholds), cases)) < thresholds)


def rare_losses(rng):
    return np.stack([np.ones(2000), rng.random(2000) > 0.02])


def simulated(accuracies, cases=2000):
    return partial(shared_difficulty, accuracies, cases)


SCENARIOS = {  # scores, the right winner (None for nobody), and the race's options
    "20 candidates, 5,000 cases": (simulated([0.76, *np.linspace(0.5, 0.73, 18)], 5000), 1, {}),
    "8 candidates": (simulated([0.76, 0.6, 0.65, 0.68, 0.7, 0.7, 0.72]), 1, {}),
    "one challenger, +5 points": (simulated([0.75]), 1, {}),
    "one challenger, -5 points": (simulated([0.65]), None, {}),
    "2 equal": (simulated([0.7]), None, {}),
    "8 equal": (simulated([0.7] * 7), None, {}),
    "20 equal, 5,000 cases": (simulated([0.7] * 19, 5000), None, {}),
    "on a margin of -0.02": (simulated([0.68]), None, {"margin": -0.02}),
    "on a margin of -0.02, by rare losses": (rare_losses, None, {"margin": -0.02}),
    "close call: +3 points": (simulated([0.73]), 1, {}),
    "close call: equal, margin -0.02": (simulated([0.7]), 1, {"margin": -0.02}),
    "close call: 76% against 75% among 8": (simulated([0.76, 0.75, 0.6, 0.65, 0.68, 0.7, 0.7]), 1, {}),
}


def race(scores, weights=None, clusters=None, counts=None, copies=None, costs=None, **options):
    """The finished race. The rule reads no further than it has asked, so it may be shown all the scores."""
    weights = np.ones(scores.shape[1]) if weights is None else weights
    rule = Race(Field(np.atleast_3d(scores), weights, clusters, copies, counts, costs), **options)
    while not rule.over:
        rule.look()
    return rule


def by_the_rule(scores, **options):
    """The winner's row, and the number of calls."""
    rule = race(scores, **options)
    return rule.winner, sum(rule.given)


def in_a_lab(url, scores, **options):
    """The same, for models at `url`. The cases are stored so that the lab's shuffle puts them in the given order."""
    prompts = ["".join(case) + f" {turn}" for turn, case in enumerate(np.where(scores.T, "1", "0").tolist())]
    models = [f"replay-{row}@paid" for row in range(len(scores))]
    with tempfile.TemporaryDirectory() as folder:
        lab = ek.Lab(folder)
        lab.add_endpoint("paid", url, price=ek.Price(input=1, output=2))
        cases = lab.add_dataset("cases", [prompts[turn] for turn in np.argsort(shuffled(len(prompts), seed=0))])
        run = lab.race(cases, models, baseline=models[0], graders=ek.Exact("1"), budget=100, progress=False, **options)
        winner = run.winner
        found = winner and models.index(winner), len(run.requests)
        if found != (expected := by_the_rule(scores, **options)):
            statuses = run.requests["status"].value_counts().to_dict()
            print(f"The lab's winner and requests are {found}, and the rule's {expected}. By status: {statuses}")
    return found


def measure(draw, right, options, races, through=by_the_rule):
    """The saving, and the share of races with the right answer: a row, nobody, or a test of the winner."""
    rng = np.random.default_rng(1)
    shares, answers = [], []
    for _ in range(races):
        scores = draw(rng)
        winner, calls = through(scores, **options)
        shares.append(calls / scores.size)
        answers.append(right(scores, winner) if callable(right) else winner == right)
    return 1 / np.mean(shares), np.mean(answers)


def within(points):
    def is_right(scores, winner):
        means = scores.mean(axis=1)
        return winner is not None and means[winner] >= means.max() - points / 100

    return is_right


def bfcl():
    """Fields of real models, from the published results of the Berkeley Function Calling Leaderboard."""
    passed = pd.read_csv(DATA / "bfcl/outcomes.csv.gz", index_col="case_id").astype(float)
    everyone, _, _ = replay(passed, "gpt-3.5-turbo-0125-FC")
    good = passed.loc[:, passed.mean() > 0.7].to_numpy().T

    def eight(rng):
        """Of those above 70%, with the best over 5 points ahead of the baseline."""
        while True:
            field = rng.choice(good, 8, replace=False)
            if field.mean(axis=1).max() > field[0].mean() + 0.05:
                return rng.permutation(field, axis=1)

    return {"BFCL, 71 models": (everyone, within(2), {}), "BFCL, 8 at random": (eight, within(1), {})}


def gsm8k():
    solutions = pd.read_json(DATA / "gsm8k/example_model_solutions.jsonl.gz", lines=True)
    models = ["175b_finetuning", "6b_verification", "175b_verification"]
    return solutions[models].map(lambda solution: float(solution["is_correct"]))


def mqm(folder):
    """Negated penalties by segment and system, for the segments that were rated."""
    rows = pd.read_csv(next((DATA / folder).glob("*avg_seg_scores*")), sep=r"\s+")
    return rows.pivot_table("mqm_avg_score", "seg_id", "system").dropna()


def replay(scores, baseline):
    """Real scores in a fresh order each time. The right winner is the best over all cases."""
    grid = scores[[baseline, *scores.columns.drop(baseline)]].to_numpy().T
    options = {"score_range": (grid.min(), grid.max())}
    return lambda rng: rng.permutation(grid, axis=1), int(grid.mean(axis=1).argmax()) or None, options


def replays():
    news, talks = mqm("mqm-newstest2020-ende"), mqm("mqm-ted-ende")
    machines = news.loc[:, ~news.columns.str.startswith("Human")]
    return {
        "GSM8K against 175b_finetuning": replay(gsm8k(), "175b_finetuning"),
        "MQM news, 10 systems against Online-B": replay(news, news.filter(like="Online-B").columns[0]),
        "MQM news, 7 machines against Online-B": replay(machines, news.filter(like="Online-B").columns[0]),
        "MQM TED, 14 systems against Nemo": replay(talks, "Nemo"),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", type=int, nargs="?", default=500)
    parser.add_argument("--lab", action="store_true")
    parser.add_argument("--only", default="", help="a pattern for the names of the scenarios")
    asked = parser.parse_args()
    scenarios = SCENARIOS
    if DATA.is_dir():
        scenarios = bfcl() | SCENARIOS | ({} if asked.lab else replays())
    from provider import provider

    with provider() as url:
        for name, scenario in scenarios.items():
            if re.search(asked.only, name):
                saving, right = measure(*scenario, asked.races, partial(in_a_lab, url) if asked.lab else by_the_rule)
                print(f"{name:40} {saving:5.1f}x {right:7.1%} right", flush=True)
