"""Real processes that are killed, interrupted, starved of disk or run side by side."""

import asyncio
import os
import random
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
from provider import completion

import evalkit as ek

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")]

SCRIPT = """
import sys, evalkit as ek
{before}
lab = ek.Lab(sys.argv[1])
graders = [ek.Exact(), ek.Judge("judge@paid", "Good?", max_tokens=50)]
run = lab.run("numbers", ek.Candidate("m@paid", max_tokens=50), graders=graders,
              budget={budget}, name={name!r}, concurrency=8, progress=False)
print(run.status)
"""
COLUMNS = ["case_id", "grader", "status", "score", "output", "cost"]


@pytest.fixture
def start(served, provider, numbers):
    async def model(seen):
        await asyncio.sleep(0.005)
        return completion(seen.prompt if int(seen.prompt) % 3 else "no", output_tokens=50)

    provider.models |= {"m": model, "judge": lambda seen: completion('{"score": 1}', output_tokens=50)}
    numbers(400)
    started = []

    def process(name="run", budget=1, before=""):
        command = [sys.executable, "-c", SCRIPT.format(name=name, budget=budget, before=before), served.path]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield process
    for each in started:
        each.kill()
        each.communicate()


def wait_for_requests(provider, count, process):
    while len(provider.seen) < count and process.poll() is None:
        time.sleep(0.001)


def test_kills_at_random_points_lose_nothing_but_the_requests_in_flight(served, provider, start):
    chance = random.Random(0)
    for _ in range(6):
        process = start()
        wait_for_requests(provider, len(provider.seen) + chance.randrange(1, 90), process)
        process.kill()
        process.wait()
        run = ek.Lab(served.path, read_only=True).get_run("run")
        assert run.status == served.runs["status"][0] == "stopped"
    uncertain = (run.requests["status"] == "uncertain").sum()
    run = served.resume("run")
    assert 0 <= len(provider.seen) - 800 <= uncertain <= 6 * 8
    assert provider.billed(ek.Price(1, 2)) <= run.cost + 1e-12
    assert start("unbroken").communicate()[0] == "completed\n"
    pd.testing.assert_frame_equal(run.results[COLUMNS], served.get_run("unbroken").results[COLUMNS])


def test_spend_across_kills_stays_inside_the_budget(provider, start):
    for _ in range(3):
        process = start(budget=0.03)
        wait_for_requests(provider, len(provider.seen) + 40, process)
        process.kill()
    assert start(budget=0.03).communicate()[0] == "stopped\n"
    assert 0.015 < provider.billed(ek.Price(1, 2)) <= 0.03


def test_ctrl_c_keeps_every_paid_answer_and_exits_non_zero(served, provider, start):
    # Tests that run as a background job pass on "ignore" as their answer to SIGINT.
    process = start(before="import signal; signal.signal(signal.SIGINT, signal.default_int_handler)")
    wait_for_requests(provider, 40, process)
    process.send_signal(signal.SIGINT)
    said = process.communicate()[1]
    assert process.returncode != 0
    assert said.count('File "') == 1 and said.endswith("lab.resume(1) goes on from there.\n")
    run = served.get_run("run")
    assert (run.status, run.stop_reason) == ("stopped", "It was interrupted.")
    assert (run.requests["status"] == "ok").sum() == len(provider.seen) < 800


def test_a_full_disk_stops_the_run_before_it_pays_for_what_it_cannot_keep(served, provider, start):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (900_000, 900_000))"
    printed, complaint = start(before=full).communicate()
    assert printed == "stopped\n" and "disk" in complaint and 0 < len(provider.seen) < 800
    assert served.resume("run").scores["errors"].tolist() == [0, 0]
    assert len(provider.seen) <= 800 + 8


def test_two_processes_run_in_one_lab(served, start):
    processes = [start("a"), start("b")]
    assert [process.communicate()[0] for process in processes] == ["completed\n"] * 2
    pd.testing.assert_frame_equal(served.get_run("a").results[COLUMNS], served.get_run("b").results[COLUMNS])


def test_of_two_processes_resuming_one_run_one_is_refused(served, provider, start):
    start(budget=0.005).communicate()
    answer, held = provider.models["m"], True

    async def holds(seen):
        while held:
            await asyncio.sleep(0.01)
        return await answer(seen)

    provider.models["m"] = holds
    processes = [start(), start()]
    while not (refused := [process for process in processes if process.poll() is not None]):
        time.sleep(0.01)
    assert "already running" in refused[0].communicate()[1] and served.get_run("run").status == "running"
    held = False
    assert served.get_run("run").wait().status == "completed" and len(provider.seen) == 800


def test_several_processes_can_make_one_lab_at_once(tmp_path):
    script = "import sys, evalkit as ek; ek.Lab(sys.argv[1]).add_dataset(sys.argv[2], text='a')"
    processes = [subprocess.Popen([sys.executable, "-c", script, tmp_path / "new", name]) for name in "abc"]
    assert [process.wait() for process in processes] == [0, 0, 0] and len(ek.Lab(tmp_path / "new").datasets) == 3


def test_a_real_kernel_is_interrupted_then_restarted_and_run_all_finishes_the_run(served, provider, start):
    from jupyter_client.manager import start_new_kernel

    cell = f"import sys; sys.argv[1:] = [{str(served.path)!r}]" + SCRIPT.format(name="run", budget=1, before="")
    cell = cell.replace("progress=False", "progress=True")
    kernel, client = start_new_kernel()

    def run_until(requests):
        sent = client.execute(cell)
        deadline = time.monotonic() + 120
        while len(provider.seen) < requests:
            assert time.monotonic() < deadline
            time.sleep(0.001)
        return sent

    def reply_to(sent):
        """A slow start leaves spare replies to kernel_info requests in the channel."""
        while True:
            reply = client.get_shell_msg(timeout=60)
            if reply["parent_header"]["msg_id"] == sent:
                return reply["content"]

    try:
        sent = run_until(40)
        kernel.interrupt_kernel()
        assert reply_to(sent)["ename"] == "KeyboardInterrupt"
        run = served.get_run("run")
        assert run.status == "stopped" and (run.requests["status"] == "ok").sum() == len(provider.seen)
        client.wait_for_ready(timeout=60)
        run_until(len(provider.seen) + 40)
        kernel.restart_kernel(now=True)
        assert run.status == "stopped"
        client.wait_for_ready(timeout=60)
        assert client.execute_interactive(cell, timeout=120)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert run.status == "completed" and len(provider.seen) <= 800 + 8
