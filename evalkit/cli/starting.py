"""Commands for a first look: the demo, and a copy of the example notebooks."""

import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import evalkit as ek
from evalkit.cli.commands import Access, Commands, Option
from evalkit.cli.running import run_outcome
from evalkit.cli.terminal import Outcome, say
from evalkit.core.errors import EvalkitError, missing_extra
lazy from evalkit.api.dataset import bundled_folder
lazy from evalkit.core.files import destination, write_files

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
    promoted = comparison[large.name].promotable
    ending = f"The evidence does not support promoting {large.name}."
    if promoted:
        ending = str(opened.promote(comparison, large, to="quiz"))
    data = outcome.data | {"table": comparison.table, "promoted": promoted}
    return Outcome(f"{run}\n\n{comparison}\n\n{ending}", data)


@commands.add(
    "notebooks",
    "Copy the example notebooks, keeping any that are there already, and open JupyterLab on them.",
    Access.NONE,
    ["", "my-evals --copy-only"],
    Option("folder", "FOLDER", "Where to put them; ./notebooks by default.", nargs="?"),
    Option("--copy-only", None, "Do not open JupyterLab."),
)
def notebooks(folder: str = "notebooks", copy_only: bool = False, lab: str | None = None) -> Outcome:
    target = destination(folder).resolve()
    copied = [file for file in sorted(bundled_folder("notebooks").glob("*.ipynb")) if not (target / file.name).exists()]
    write_files(target, {file.name: file.read_bytes() for file in copied})
    told = f"The notebooks are in {target}: {len(copied)} copied, and none overwritten."
    if not copy_only:
        say(told)
        _open_jupyterlab(target)
    shown = told if copy_only else "JupyterLab has closed."
    return Outcome(shown, {"folder": target, "copied": [file.name for file in copied]})


def _open_jupyterlab(folder: Path) -> None:
    if not find_spec("jupyterlab"):
        raise missing_extra("Opening them", "notebook", "jupyterlab openai")
    # Ctrl-C reaches JupyterLab too, which asks before it stops its kernels.
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        ended = subprocess.run([sys.executable, "-m", "jupyterlab", str(folder)], stdout=sys.stderr, check=False)
    finally:
        signal.signal(signal.SIGINT, before)
    if ended.returncode:
        raise EvalkitError(f"JupyterLab ended with exit code {ended.returncode}. Its own message is above.")
