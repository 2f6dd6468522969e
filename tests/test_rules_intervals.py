"""What a rules run says of its own certainty agrees with what its verdicts allow."""

import matplotlib.pyplot as plt
import pytest
from test_rules import obedient, word_judge

import evalkit as ek


@pytest.fixture
def verify(served, provider):
    provider.models |= {"judge": word_judge, "writer": obedient}

    def run(name, numbers):
        rows = [{"id": at, "input": f"Satz {n}", "rules": [f"Say a{n}"]} for at, n in enumerate(numbers)]
        return served.verify_rules(served.add_dataset(name, rows), "writer@free", judge="judge@free")

    return run


def test_copies_of_an_example_do_not_narrow_the_intervals_of_arms(verify):
    once, thrice = verify("once", range(8)), verify("thrice", [*range(8)] * 3)
    ends = ["low", "high"]
    assert thrice.summary[ends].to_numpy() == pytest.approx(once.summary[ends].to_numpy())
    assert thrice.effect.rules[ends].to_numpy() == pytest.approx(once.effect.rules[ends].to_numpy())


def test_a_comparison_plots_the_intervals_of_the_scores(lab):
    cases = lab.add_dataset("copied", [{"id": at, "input": str(at % 10), "expected": "a"} for at in range(40)])
    candidates = [ek.Recorded(["a", "b"] * 20, name="old"), ek.Recorded(["a"] * 40, name="new")]
    run = lab.run(cases, candidates, graders=ek.Exact())

    def bars(shown):
        _, ax = plt.subplots()
        shown.plot("scores", ax=ax)
        plt.close(ax.figure)
        return [end for lines in ax.collections for segment in lines.get_segments() for end in segment.ravel()]

    assert bars(run) and bars(run.compare("old")) == pytest.approx(bars(run))


def test_an_arm_that_cannot_be_promoted_is_not_told_to_add_cases(verify):
    reason = verify("few", range(8)).compare("hidden")["shown"].reason
    assert "cannot be promoted" in reason and "more case" not in reason
