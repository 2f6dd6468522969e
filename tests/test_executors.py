"""Work sent to other processes, with the store and the budget staying here."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import loky
import pandas as pd
import pytest

import evalkit as ek
from evalkit.gateway import workers

COLUMNS = ["candidate", "case_id", "repeat", "grader", "status", "score", "reason", "output"]


@pytest.fixture
def client():
    from distributed import Client

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        yield client


def test_any_executor_gives_the_local_results(served, numbers):
    def answer(case):
        return str(100 // int(case.input))

    def through_gateway(case, gateway):
        return gateway.ask("echo@paid", case.input)

    def is_even(case, output):
        return int(output) % 2 == 0

    def results(executor):
        candidates = [answer, through_gateway, "echo@paid"]
        return served.run("numbers", candidates, graders=is_even, budget=1, executor=executor).results[COLUMNS]

    numbers(50)
    for executor in (ThreadPoolExecutor(2), loky.ProcessPoolExecutor(2)):
        with executor:
            pd.testing.assert_frame_equal(results(executor), results(None))


def test_a_broken_executor_stops_the_run_and_scores_nothing(lab, numbers):
    executor = ThreadPoolExecutor(1)
    executor.shutdown()
    run = lab.run(numbers(5), lambda case: case.input, graders=ek.Exact(), executor=executor)
    assert run.status == "stopped" and "executor" in run.stop_reason and set(run.results["status"]) == {"not_run"}
    assert lab.resume(run).scores["passed"][0] == 5


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_a_dask_worker_killed_mid_run_loses_nothing_and_doubles_nothing(lab, numbers, client):
    def answer(case):
        time.sleep(0.01)
        return f"{os.getpid()} {case.input}"

    pids = set(client.run(os.getpid).values())
    run = lab.run(numbers(300), answer, graders=ek.Numeric(), repeats=2, executor=client, wait=False, progress=False)
    while run.progress.done < 100:
        time.sleep(0.01)
    os.kill(min(pids), signal.SIGKILL)
    assert (run.wait().status, run.scores["passed"][0], len(run.results)) == ("completed", 600, 600)
    used = {int(output.split()[0]) for output in run.outputs["output"]}
    assert pids <= used and os.getpid() not in used


@pytest.mark.slow
def test_a_run_stops_when_its_last_dask_worker_is_gone_and_resumes(lab, numbers, monkeypatch):
    from distributed import Client

    def answer(case):
        time.sleep(0.02)
        return case.input

    monkeypatch.setattr(workers, "_LOOK_FOR_WORKERS_S", 0.01)
    with Client(n_workers=1, threads_per_worker=1, processes=False, dashboard_address=None) as client:
        run = lab.run(numbers(300), answer, graders=ek.Exact(), executor=client, wait=False, progress=False)
        while run.progress.done < 5:
            time.sleep(0.01)
        client.cluster.scale(0)
        assert run.wait(timeout=60).status == "stopped" and "no workers left" in run.stop_reason
    assert set(run.results["status"]) == {"scored", "not_run"} and lab.resume(run).scores["passed"][0] == 300


@pytest.mark.slow
def test_a_local_model_runs_on_dask_workers(lab, numbers, client):
    model = ek.Candidate(
        "google-t5/t5-small@local", prompt="translate English to German: I have {input} cats.", max_tokens=8
    )
    there, here = (lab.run(numbers(4), model, graders=ek.Regex("."), executor=executor) for executor in (client, None))
    pd.testing.assert_frame_equal(there.results[COLUMNS], here.results[COLUMNS])
    assert there.scores["errors"][0] == 0
