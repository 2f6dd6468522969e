"""evalkit beside other harnesses and a bare HTTP loop, in cases a second: python benchmarks/peers.py [ROUNDS]

Each peer gets its own environment in benchmarks/.peers. The time covers taking in the cases, asking, grading and
reading the score, and leaves out imports. The figure is the median of the rounds, in which harnesses take turns.
The last table is a whole process, imports included.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import pandas as pd
from provider import provider

HERE = Path(__file__).resolve().parent
PACKAGES = {
    "lm_eval": ["lm-eval[api]==0.4.13"],
    "pydantic_evals": ["pydantic-evals==2.85.0", "openai"],
    "inspect": ["inspect-ai==0.3.299", "openai"],
}
HARNESSES = {  # the script, its arguments, and a number of cases that takes it some seconds
    "evalkit": ("with_evalkit", [], 20_000),
    "bare aiohttp loop": ("bare_loop", [], 20_000),
    "bare loop on httpx's transport": ("transport_loop", [], 20_000),
    "lm-eval, nothing saved": ("with_lm_eval", [], 10_000),
    "lm-eval, resumable": ("with_lm_eval", ["resumable"], 5_000),
    "pydantic-evals, nothing saved": ("with_pydantic_evals", [], 4_000),
    "Inspect": ("with_inspect", [], 1_000),
}
SETTINGS = {"0 ms, 64 in flight": (0, 64), "200 ms, 256 in flight": (0.2, 256), "200 ms, 1,000 in flight": (0.2, 1000)}
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "OPENAI_API_KEY": "none"}


def python_for(script):
    peer = script.partition("_")[2]
    if peer not in PACKAGES:
        return sys.executable
    folder = HERE / ".peers" / peer
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not (folder / "ready").exists():
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", python, *PACKAGES[peer]], check=True)
        (folder / "ready").touch()
    return python


def printed_by(script, *arguments):
    """The two figures that a harness prints last, which are NaN if it fails."""
    command = [python_for(script), HERE / "harnesses" / f"{script}.py", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder:
        ended = subprocess.run(command, cwd=folder, env=os.environ | OFFLINE, capture_output=True, text=True)
    if ended.returncode:
        print(f"{script} failed with {arguments}: {ended.stderr[-500:]}", file=sys.stderr)
        return [float("nan")] * 2
    return [float(figure) for figure in ended.stdout.split()[-2:]]


def rates(script, arguments, cases, url, in_flight):
    """Cases a second of `cpu` time and of `wall` time."""
    cpu, wall = printed_by(script, url, cases, in_flight, *arguments)
    return {"cpu": cpu, "wall": wall}


def whole_process_s(script, arguments, url):
    start = time.perf_counter()
    printed_by(script, url, 5_000, 64, *arguments)
    return time.perf_counter() - start


def main(rounds=3):
    for setting, (latency_s, in_flight) in SETTINGS.items():
        with provider(latency_s) as url:
            timed = [
                {name: rates(*how, url, in_flight)["wall"] for name, how in HARNESSES.items()}
                for _ in range(int(rounds))
            ]
        table = pd.DataFrame(timed).agg(["median", "min", "max"]).T
        table["evalkit's ratio"] = (table["median"]["evalkit"] / table["median"]).map("{:.2f}x".format)
        print(f"\n{setting}\n{table.to_string(float_format='{:,.0f}'.format)}", flush=True)
    with provider() as url:
        print("\nSeconds for a first run of 5,000 cases")
        for name in ("evalkit", "lm-eval, nothing saved", "lm-eval, resumable"):
            print(f"{name:24}{median(whole_process_s(*HARNESSES[name][:2], url) for _ in range(int(rounds))):5.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
