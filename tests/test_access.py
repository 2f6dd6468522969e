"""Keys, labs from other people, and who may do what."""

import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from provider import error

import evalkit as ek

KEY = "sk-live-0123456789/abcdef"


def on_disk(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def test_a_key_is_never_stored_or_shown_even_if_the_server_echoes_it(
    lab, provider, numbers, monkeypatch, capsys, tmp_path
):
    monkeypatch.setenv("TEST_KEY", KEY)
    lab.add_endpoint("there", provider.url, api_key_env="TEST_KEY", price=0)
    provider.models["fails"] = lambda seen: error(401, f"Bad header: {seen.headers['Authorization']}")
    provider.models["repeats"] = lambda seen: seen.headers["Authorization"]
    run = lab.run(numbers(3), ["fails@there", "repeats@there"], graders=ek.Exact())
    run.report(tmp_path / "report.html")
    shown = [
        run.stop_reason,
        repr(run),
        run._repr_html_(),
        run.results.to_csv(),
        lab.endpoints.to_csv(),
        *capsys.readouterr(),
    ]
    assert provider.seen[0].headers["Authorization"] == f"Bearer {KEY}" and "[key]" in run.stop_reason
    assert not any(KEY in text for text in shown)
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "given",
    [
        {"url": "https://me:SECRET@example.com"},
        {"url": "https://example.com/?key=SECRET"},
        {"api_key_env": "sk-SECRET"},
    ],
)
def test_a_key_put_where_it_would_be_stored_is_refused_without_being_repeated(lab, given):
    with pytest.raises(ek.InputError) as refused:
        lab.add_endpoint("there", **{"url": "https://example.com"} | given)
    assert "SECRET" not in str(refused.value) and lab.endpoints.empty


def test_someone_elses_lab_cannot_send_a_variable_to_its_own_host(served, provider, numbers, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with closing(sqlite3.connect(served.path / "lab.sqlite")) as connection, connection:
        connection.execute("UPDATE endpoints SET form = json_set(form, '$.api_key_env', 'OPENAI_API_KEY')")
    with pytest.raises(ek.RunRefused, match="you did not add it"):
        served.run(numbers(1), "echo@free", graders=ek.Exact())
    assert not provider.seen


def test_an_endpoint_that_the_user_added_works_in_their_next_process(lab, provider, numbers, monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    lab.add_endpoint("there", provider.url, api_key_env="TEST_KEY", price=0)
    numbers(1)
    script = "import sys, evalkit as ek; ek.Lab(sys.argv[1]).run('numbers', 'echo@there', graders='exact')"
    subprocess.run([sys.executable, "-c", script, lab.path], check=True)
    assert provider.seen[0].headers["Authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    "grader", [{"type": "function", "function": "os.system"}, {"type": "os.system"}, {"type": "case"}]
)
def test_a_suite_cannot_name_code(lab, grader):
    with pytest.raises(ek.InputError, match="no grader type"):
        lab.add_dataset("suite", [{"input": "a", "grader": grader}])


def test_a_workflows_prompt_reaches_nothing_but_the_case(served, provider, numbers, monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    numbers(1)
    for prompt in ("{input.__class__}", "{input} ${TEST_KEY}"):
        served.add_workflow("theirs", [{"name": "a", "model": "echo@free", "prompt": prompt}])
        with pytest.raises(ek.InputError, match="Choose from"):
            served.run("numbers", "theirs", graders=ek.Exact())


@pytest.mark.skipif(os.name != "posix", reason="reads POSIX permissions")
def test_a_lab_is_private_by_default(lab, tmp_path):
    assert stat.S_IMODE(lab.path.stat().st_mode) == 0o700
    assert stat.S_IMODE((ek.Lab(tmp_path).path / "lab.sqlite").stat().st_mode) == 0o600


def test_a_read_only_lab_reads_everything_and_changes_nothing(served, numbers, tmp_path):
    run = served.run(numbers(40), ["echo@free", lambda case: "no"], graders=ek.Exact())
    before, viewer = on_disk(served.path), ek.Lab(served.path, read_only=True)
    comparison = viewer.get_run(run.id).compare("<lambda>")
    assert (
        len(viewer.requests) == 40
        and "numbers" in repr(viewer)
        and viewer.estimate("numbers", "echo@paid", graders="exact").expected
    )
    for change in [
        lambda: viewer.add_dataset("new", text="a"),
        lambda: viewer.add_endpoint("new", "http://127.0.0.1:1"),
        lambda: viewer.add_candidate("new", "echo@free"),
        lambda: viewer.run("numbers", "echo@free", graders=ek.Exact()),
        lambda: viewer.resume(run.id),
        lambda: viewer.promote(comparison, "echo@free", to="new"),
        lambda: viewer.delete_dataset("numbers", confirm="delete"),
    ]:
        with pytest.raises(ek.ReadOnlyLab):
            change()
    assert on_disk(served.path) == before
    with pytest.raises(ek.NotFound):
        ek.Lab(tmp_path / "none", read_only=True)
    assert not (tmp_path / "none").exists()


def test_a_read_only_lab_works_while_runs_come_and_go(served, numbers):
    numbers(300)
    viewer = ek.Lab(served.path, read_only=True)
    for _ in range(8):
        run, counts = served.run("numbers", "echo@free", graders=ek.Exact(), wait=False, progress=False), []
        while (status := viewer.get_run(run.id).status) == "running":
            counts.append(viewer.get_run(run.id).scores["passed"][0])
        assert status == "completed" and counts == sorted(counts), run.stop_reason


AS_USER = """
import os, sys, evalkit as ek
lab = ek.Lab(sys.argv[1] + "-warm-up")  # loads every module while Python's own files can still be read
repr(lab.run(lab.add_dataset("a", text="a\\ta"), ek.Recorded("input"), graders="exact", progress=False))
os.setgroups([]); os.setgid(int(sys.argv[3])); os.setuid(int(sys.argv[2]))
try:
    lab = ek.Lab(sys.argv[1])
    print("sees", len(lab.datasets), lab.runs["status"].tolist(), len(lab.requests))
    lab.run(lab.add_dataset(sys.argv[2], text="a\\ta"), ek.Recorded("input"), graders="exact", progress=False)
    lab.delete_dataset(sys.argv[2], confirm="delete")
    print("writes")
except ek.EvalkitError as error:
    print(type(error).__name__)
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="only root can act as other users")
def test_a_teams_roles_as_other_users(provider):
    parent, team = Path(tempfile.mkdtemp()), 61000
    parent.chmod(0o755)

    def as_user(folder, group):
        command = [sys.executable, "-c", AS_USER, folder, str(group + 1), str(group)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()

    try:
        assert as_user(ek.Lab(parent / "private").path, team) == ["EvalkitError"]
        (folder := parent / "team").mkdir()
        os.chown(folder, -1, team)
        folder.chmod(0o2775)
        lab = ek.Lab(folder)
        lab.add_endpoint("free", provider.url, price=0)
        lab.run(lab.add_dataset("a", text="a\ta"), "echo@free", graders="exact")
        assert as_user(folder, 62000) == ["sees 1 ['completed'] 1", "ReadOnlyLab"]
        provider.models["stalls"] = lambda seen: error(429, headers={"Retry-After": "200"})
        running = lab.run("a", "stalls@free", graders="exact", wait=False)
        assert as_user(folder, 62000) == ["sees 1 ['completed', 'running'] 2", "ReadOnlyLab"]
        assert as_user(folder, team) == ["sees 1 ['completed', 'running'] 2", "writes"]
        running.cancel()
    finally:
        shutil.rmtree(parent)
