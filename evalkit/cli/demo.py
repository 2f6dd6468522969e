"""The whole loop on two small local models, with no key."""

import evalkit as ek
from evalkit.cli.commands import Access, Commands
from evalkit.cli.running import run_outcome
from evalkit.cli.terminal import Outcome

commands = Commands()


@commands.add(
    "demo",
    "Run, compare and promote two small local models, in the lab labs/demo. It needs the 'local' extra, and no key.",
    Access.NONE,
    ["", "--lab my-demo"],
)
def demo(lab: str = "labs/demo") -> Outcome:
    opened = ek.Lab(lab)
    quiz = opened.add_dataset("quiz", ek.bundled("quiz"))
    small, large = (
        ek.Candidate(f"HuggingFaceTB/{name}-Instruct@local", name=name, system="Answer briefly.", max_tokens=20)
        for name in ("SmolLM2-135M", "SmolLM2-360M")
    )
    run = opened.run(quiz, [small, large], name="small or large")
    if (outcome := run_outcome(run)).code:
        return outcome

    comparison = run.compare(baseline=small)
    promoted = comparison[large.name].promotable and opened.promote(comparison, large, to="quiz")
    ending = promoted or f"The evidence does not support promoting {large.name}."
    data = outcome.data | {"table": comparison.table, "promoted": bool(promoted)}
    return Outcome(f"{run}\n\n{comparison}\n\n{ending}", data)
