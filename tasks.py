"""Sets up .venv with what a task needs, then does the task.

python tasks.py demo          run the whole loop on two small local models
python tasks.py notebooks     open JupyterLab on the course
python tasks.py test          run the linters and every test
python tasks.py quick         the same, without real models, kernels, browsers and fresh installs
python tasks.py docs          build the manual as a site, in site/
python tasks.py benchmark     time evalkit beside other harnesses

Further arguments go to the task's last command.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
SCRIPTS = VENV / ("Scripts" if os.name == "nt" else "bin")
LLAMA = VENV / "llama"
EXTRAS = {
    "demo": "local",
    "notebooks": "local,notebook",
    "test": "dask,docs,local,notebook,test,test-models",
    "quick": "dask,docs,notebook,test",
    "docs": "docs",
    "benchmark": "dask",
}
# PyPI's torch for Linux asks for these, but loads them only on a GPU. It cannot be imported without its other ones.
GPU_ONLY = ["triton", "nvidia-cusolver", "nvidia-nvtx"]


def run(*command: str | Path) -> None:
    if code := subprocess.call(command, cwd=ROOT):
        sys.exit(code)


def output(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def make_venv() -> None:
    """Gives .venv this Python and uv, which installs several times faster than pip."""
    python = shutil.which("python", path=SCRIPTS)
    if not python or output(python, "-c", "import sys; print(sys.version_info >= (3, 15))") != "True":
        venv.create(VENV, clear=True, symlinks=os.name != "nt", with_pip=True)
    if not shutil.which("uv", path=SCRIPTS):
        run(SCRIPTS / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "uv")


def share_pip_settings() -> None:
    """uv reads neither pip's mirror nor, unless asked, the system's certificates."""
    mirror = os.environ.get("PIP_INDEX_URL") or output(
        SCRIPTS / "python", "-m", "pip", "config", "get", "global.index-url"
    )
    if mirror:
        os.environ.setdefault("UV_DEFAULT_INDEX", mirror)
    os.environ.setdefault("UV_SYSTEM_CERTS", "true")
    os.environ.setdefault("UV_HTTP_TIMEOUT", "300")  # a mirror may fetch a whole wheel before it answers


def limit_hub_timeout() -> None:
    """Mirrors of the model hub advise a timeout of decades, on which httpcore2 2.19 overflows. A day does as well."""
    if seconds := os.environ.get("HF_HUB_ETAG_TIMEOUT"):
        os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(seconds), 86_400))


def install(extras: str) -> None:
    """Does nothing if these extras were installed since pyproject.toml last changed."""
    done = VENV / f"installed-{extras}"
    if done.exists() and done.stat().st_mtime > (ROOT / "pyproject.toml").stat().st_mtime:
        return
    print(f"Installing evalkit[{extras}] into {VENV}", file=sys.stderr)
    command = [SCRIPTS / "uv", "pip", "install", "--quiet", "--python", VENV, "--editable", f".[{extras}]"]
    if not shutil.which("nvidia-smi"):
        left_out = VENV / "gpu-only.txt"
        left_out.write_text("\n".join(GPU_ONLY))
        command += ["--excludes", left_out.relative_to(ROOT)]
    run(*command)
    done.touch()


def install_programs() -> None:
    """The browser, and the programs that tests check evalkit against. Tests skip without msgfmt or llama-server."""
    missing = []
    if not any(map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])):
        missing += ["chromium", "fonts-dejavu-core"]
    if not shutil.which("msgfmt"):
        missing.append("gettext")
    if missing and shutil.which("apt-get") and os.geteuid() == 0:
        run("apt-get", "update", "-qq")
        run("apt-get", "install", "-qq", "--yes", "--no-install-recommends", *missing)
    elif "chromium" in missing:
        run(SCRIPTS / "playwright", "install", "chromium")

    os.environ["PATH"] += os.pathsep + str(LLAMA / "bin")
    if shutil.which("micromamba") and not shutil.which("llama-server"):
        print(f"Installing llama.cpp into {LLAMA}", file=sys.stderr)
        run("micromamba", "create", "--quiet", "--yes", "-p", LLAMA, "-c", "conda-forge", "llama.cpp=*=cpu*")


def check(*pytest_arguments: str) -> None:
    run(SCRIPTS / "ruff", "check")
    run(SCRIPTS / "ruff", "format", "--check")
    run(SCRIPTS / "mypy")
    run(SCRIPTS / "lint-imports")
    # The threads of torch and numpy spin while they wait for a core that the other worker holds.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    run(SCRIPTS / "pytest", "--numprocesses", "2", "--dist", "worksteal", *pytest_arguments)


def main(task: str = "", *arguments: str) -> None:
    if task not in EXTRAS:
        sys.exit(__doc__)
    if sys.version_info < (3, 15):  # noqa: UP036, as nothing has checked the version yet
        sys.exit(f"evalkit needs Python 3.15 or later, and this is {sys.version.split()[0]}. Run tasks.py with that.")
    # uv compiles nothing, so with this set every process would compile pandas and torch anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    make_venv()
    share_pip_settings()
    limit_hub_timeout()
    install(EXTRAS[task])
    if task == "test":
        install_programs()
        check(*arguments)
    elif task == "quick":
        check("-m", "not slow", *arguments)
    elif task == "docs":
        run(SCRIPTS / "zensical", "build", "--clean", "--strict", *arguments)
    elif task == "benchmark":
        run(SCRIPTS / "python", "benchmarks/peers.py", *arguments)
    else:
        run(SCRIPTS / "evalkit", task, *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
