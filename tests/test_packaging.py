"""What users get when they install evalkit, away from this checkout."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import venv
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
LEFT_BY_USE = [
    "notebooks/labs/quickstart/lab.sqlite",
    "notebooks/.ipynb_checkpoints/01-quickstart-checkpoint.ipynb",
    "evalkit/__pycache__/lab.cpython-315.pyc",
    "benchmarks/.peers/pyvenv.cfg",
    "private-cases.csv",
]
MAIN_JOB = """
import evalkit as ek

lab = ek.Lab("lab")
quiz = lab.add_dataset("quiz", ek.bundled("quiz"))
answers = dict(zip(quiz.cases["input"], quiz.cases["expected"]))
guess = ek.Candidate(lambda case: "Paris", name="guess")
look_up = ek.Candidate(lambda case: str(answers[case.input]), name="look up")
comparison = lab.run(quiz, [guess, look_up]).compare(guess)
comparison.report("decision.html")
lab.launcher()
ek.labeller(lab.add_gold("draft", ek.bundled("judged-answers"), draft=True))
print(lab.promote(comparison, look_up, to="quiz")("What is the capital of Japan?"))
"""


def call(*command, cwd, code=0):
    left_out = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "EVALKIT_LAB")
    own = {name: value for name, value in os.environ.items() if name not in left_out}
    done = subprocess.run(command, cwd=cwd, env=own, capture_output=True, encoding="utf-8", errors="replace")
    assert done.returncode == code, done.stdout + done.stderr
    return done


def normal(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def names(requirements):
    return {normal(re.match(r"[\w.-]+", requirement)[0]) for requirement in requirements}


def imported_modules():
    for path in (ROOT / "evalkit").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_the_dependencies_are_what_the_package_imports():
    declared = names(PROJECT["dependencies"] + PROJECT["optional-dependencies"]["local"])
    providers = packages_distributions()
    outside = set(imported_modules()) - sys.stdlib_module_names - {"evalkit"}
    assert {normal(name) for module in outside for name in providers.get(module, [module])} == declared


def test_every_file_that_names_a_python_names_the_one_required():
    version = PROJECT["requires-python"].removeprefix(">=")
    conda = yaml.safe_load((ROOT / "environment.yml").read_text("utf-8"))["dependencies"]
    assert conda == [f"python>={version}", "pip", {"pip": [".[notebook]"]}]
    assert f"Python {version} or later" in (ROOT / "README.md").read_text("utf-8")
    assert f'python-version: "{version}"' in (ROOT / "docs" / "ci.md").read_text("utf-8")


def used_clone(folder):
    """Commits the working tree's files to a new repository, then litters it as use does. Gives those files."""
    listed = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout
    files = {name for name in listed.split("\0") if (ROOT / name).is_file()}
    for name in [*files, *LEFT_BY_USE]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for name in files:
        shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
        call(*git, *arguments, cwd=folder)
    for name in LEFT_BY_USE:
        (folder / name).touch()
    return files


def packaged(files):
    """Where a checkout's files belong in an installed package."""
    bundled = {f"evalkit/files/{name}" for name in files if name.startswith(("datasets/", "notebooks/"))}
    return bundled | {name for name in files if name.startswith("evalkit/")}


def check_main_job(scripts, folder, notebooks):
    folder.mkdir()
    assert call(scripts / "python", "-c", MAIN_JOB, cwd=folder).stdout == "Tokyo\n"
    assert "look up" in (folder / "decision.html").read_text("utf-8")
    runs = call(scripts / "evalkit", "run", "list", "--lab", "lab", "--json", cwd=folder)
    assert [run["status"] for run in json.loads(runs.stdout)] == ["completed"]
    assert "pip install jupyterlab" in call(scripts / "evalkit", "notebooks", cwd=folder, code=2).stderr
    assert {f"notebooks/{path.name}" for path in (folder / "notebooks").iterdir()} == notebooks


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_every_way_of_installing_does_the_main_job_with_no_extras(tmp_path):
    """One test, so that parallel workers do not each fill an environment."""
    files = used_clone(clone := tmp_path / "clone")
    notebooks = {name for name in files if name.startswith("notebooks/")}
    call(sys.executable, "-m", "build", "--installer", "uv", "--sdist", "--wheel", "--outdir", tmp_path, cwd=clone)
    [wheel], [sdist] = tmp_path.glob("*.whl"), tmp_path.glob("*.tar.gz")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == packaged(files)
    with tarfile.open(sdist) as archive:
        assert {name.partition("/")[2] for name in archive.getnames()} - files == {"PKG-INFO"}

    venv.create(bare := tmp_path / "bare")
    scripts = bare / ("Scripts" if os.name == "nt" else "bin")

    def pip(*arguments):
        return call(sys.executable, "-m", "pip", "--python", bare, *arguments, cwd=tmp_path).stdout

    # uv links the dependencies from its cache, where pip would unpack them all again.
    call(sys.executable, "-m", "uv", "pip", "install", "--python", bare, wheel, cwd=tmp_path)
    pip("uninstall", "--yes", "evalkit-lab")
    for kind, source in {"wheel": wheel, "sdist": sdist, "git": f"git+{clone.as_uri()}"}.items():
        pip("install", "--no-compile", source)
        [package] = bare.glob("**/site-packages/evalkit")
        assert all((package.parent / name).is_file() for name in packaged(files) | {"evalkit/py.typed"}), kind
        check_main_job(scripts, tmp_path / kind, notebooks)
        pip("uninstall", "--yes", "evalkit-lab")

    pip("install", "--editable", clone)
    check_main_job(scripts, tmp_path / "editable", notebooks)
    installed = names(each["name"] for each in json.loads(pip("list", "--format=json")))
    assert not installed & {"torch", "transformers", "jupyterlab", "dask"}
    assert "pip install torch transformers" in call(scripts / "evalkit", "demo", cwd=tmp_path, code=2).stderr
