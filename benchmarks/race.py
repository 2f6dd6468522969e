"""The race rule's savings and errors, by seeded simulation: python benchmarks/race.py [RACES [lab]]

The saving is the calls of a full run, baseline included, over the mean calls of a race. With `lab`, each race goes
through `lab.race`, and its calls are counted by the candidates themselves.
"""

import asyncio
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

import evalkit as ek
from evalkit.stats.race import Race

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


def race(scores, *per_case, **options):
    """The finished race, and how many cases each candidate was given."""
    rule = Race(scores.shape[1], len(scores) - 1, **options)
    given = np.zeros(len(scores), dtype=int)
    while not rule.over:
        given[[0, *rule.alive]] = rule.next_look
        rule.look(scores, *per_case)
    return rule, given


def measure(draw, right, options, races):
    """The saving, and the share of races with the right answer."""
    rng = np.random.default_rng(1)
    shares, answers = [], []
    for _ in range(races):
        scores = draw(rng)
        rule, given = race(scores, **options)
        shares.append(given.sum() / scores.size)
        answers.append(rule.winner == right)
    return 1 / np.mean(shares), np.mean(answers)


def measure_in_a_lab(draw, right, options, races):
    def candidate(row):
        async def answer(case):
            calls.append(row)
            await asyncio.sleep(0)  # so that calls overlap, as requests do
            return str(int(scores[row, int(case.input)]))

        return ek.Candidate(answer, name=str(row))

    rng, calls, answers = np.random.default_rng(1), [], []
    for _ in range(races):
        scores = draw(rng)
        with tempfile.TemporaryDirectory() as folder:
            lab = ek.Lab(folder)
            cases = lab.add_dataset("cases", [str(number) for number in range(scores.shape[1])])
            candidates = [candidate(row) for row in range(len(scores))]
            winner = lab.race(cases, candidates, baseline="0", graders=ek.Exact("1"), progress=False, **options).winner
        answers.append(winner == (right and str(right)))
    return races * scores.size / len(calls), np.mean(answers)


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
    in_a_lab, races = "lab" in sys.argv, int(sys.argv[1]) if sys.argv[1:] else 2000
    for name, scenario in (SCENARIOS | (replays() if DATA.is_dir() and not in_a_lab else {})).items():
        saving, right = (measure_in_a_lab if in_a_lab else measure)(*scenario, races)
        print(f"{name:40} {saving:5.1f}x {right:7.1%} right", flush=True)
