"""Sets up .venv with what a task needs, then does the task.

python tasks.py demo          run the whole loop on two small local models
python tasks.py notebooks     open JupyterLab on the course
python tasks.py test          run the linters and every test
python tasks.py quick         the same, without real models, kernels, browsers and fresh installs
python tasks.py benchmark     time evalkit beside other harnesses

Further arguments go to the task's last command.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
SCRIPTS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
TORCH = "torch==2.13.0"
EXTRAS = {
    "demo": "local",
    "notebooks": "local,notebook",
    "test": "dask,local,notebook,test",
    "quick": "dask,local,notebook,test",
    "benchmark": "dask",
}


def run(*command: str | Path) -> None:
    if code := subprocess.call(command, cwd=ROOT):
        sys.exit(code)


def install(extras: str) -> None:
    """Does nothing if these extras were installed since pyproject.toml last changed."""
    done = SCRIPTS.parent / f"installed-{extras}"
    if done.exists() and done.stat().st_mtime > (ROOT / "pyproject.toml").stat().st_mtime:
        return
    print(f"Installing evalkit[{extras}] into {SCRIPTS.parent}", file=sys.stderr)
    if not shutil.which("pip", path=SCRIPTS):
        run(sys.executable, "-m", "venv", SCRIPTS.parent)
    wanted = [*([TORCH] if "local" in extras else []), "--editable", f".[{extras}]"]
    run(SCRIPTS / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *wanted)
    done.touch()


def install_browser() -> None:
    if any(map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])):
        return
    if shutil.which("apt-get") and os.geteuid() == 0:
        run("apt-get", "update", "-qq")
        run("apt-get", "install", "-qq", "--yes", "--no-install-recommends", "chromium", "fonts-dejavu-core")
    else:
        run(SCRIPTS / "playwright", "install", "chromium")


def check(*pytest_arguments: str) -> None:
    run(SCRIPTS / "ruff", "check")
    run(SCRIPTS / "ruff", "format", "--check")
    run(SCRIPTS / "mypy")
    run(SCRIPTS / "lint-imports")
    run(SCRIPTS / "pytest", "--numprocesses", "2", "--dist", "worksteal", *pytest_arguments)


def main(task: str = "", *arguments: str) -> None:
    if task not in EXTRAS:
        sys.exit(__doc__)
    install(EXTRAS[task])
    if task == "test":
        install_browser()
        check(*arguments)
    elif task == "quick":
        check("-m", "not slow", *arguments)
    elif task == "benchmark":
        run(SCRIPTS / "python", "benchmarks/peers.py", *arguments)
    else:
        run(SCRIPTS / "evalkit", task, *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
