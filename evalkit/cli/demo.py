"""The whole loop on two small local models, with no key: `python -m evalkit.demo [FOLDER]`."""

import sys

import evalkit as ek


def main(folder: str = "labs/demo") -> None:
    lab = ek.Lab(folder)
    quiz = lab.add_dataset("quiz", ek.bundled("quiz"))
    small, large = (
        ek.Candidate(f"HuggingFaceTB/{name}-Instruct@local", name=name, system="Answer briefly.", max_tokens=20)
        for name in ("SmolLM2-135M", "SmolLM2-360M")
    )
    run = lab.run(quiz, [small, large], name="small or large")
    print(run, end="\n\n")
    if run.status != "completed":
        sys.exit(1)

    comparison = run.compare(baseline=small)
    print(comparison, end="\n\n")
    if comparison[large.name].promotable:
        print(lab.promote(comparison, large, to="quiz"))
    else:
        print(f"The evidence does not support promoting {large.name}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
