"""Large runs, each measured in a process of its own: python benchmarks/scale.py [NAME...]"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from provider import provider

import evalkit as ek


def timed(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def peak_memory():
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == 'darwin' else 1e6):.2f} GB"


def cases(lab, size):
    path = lab.path / f"{size}.csv"
    with path.open("w") as file:
        file.write("input,expected,given\n")
        file.writelines(f"What is {n} plus one?,Paris,{'Paris' if n % 4 else 'Rome'}\n" for n in range(size))
    return lab.add_dataset(path.stem, path)


def run(lab, dataset, candidate, **options):
    """Ends with the scores, as a user's run does."""
    done = lab.run(dataset, candidate, **{"graders": ek.Exact(), "progress": False} | options)
    assert done.status == "completed" and not done.scores["errors"].any(), done
    return done


def growth(lab, candidate, sizes, **options):
    run(lab, cases(lab, 100), candidate, **options)
    for size in sizes:
        seconds = timed(run, lab, cases(lab, size), candidate, **options)
        yield f"{size:,} cases: {seconds:.2f} s, {size / seconds:,.0f} a second, {peak_memory()}"


def recorded(lab):
    yield from growth(lab, ek.Recorded("given"), [10_000, 100_000, 1_000_000])


def requests(lab):
    with provider() as url:
        lab.add_endpoint("stand-in", url, price=ek.Price(1, 2))
        yield from growth(lab, "m@stand-in", [10_000, 100_000, 1_000_000], budget=100, concurrency=64)


def long_outputs(lab):
    seconds = timed(run, lab, cases(lab, 20_000), lambda case: case.input.ljust(100_000, "x"))
    yield f"20,000 outputs of 100 kB: {seconds:.1f} s, {peak_memory()}"


def reopening(lab):
    large, small = run(lab, cases(lab, 100_000), ek.Recorded("given")), cases(lab, 2)
    yield f"100,000 results as a DataFrame: {timed(lambda: ek.Lab(lab.path).get_run(large.id).results):.2f} s"
    for _ in range(999):
        lab.run(small, ek.Recorded("given"), graders=ek.Exact(), progress=False)
    yield f"listing 1,000 runs: {timed(lambda: ek.Lab(lab.path).runs):.3f} s"


def importing(lab):
    for code in ("import pandas", "import evalkit", "from evalkit import Lab"):
        seconds = min(timed(subprocess.run, [sys.executable, "-c", code], check=True) for _ in range(7))
        yield f"{code}: {seconds:.2f} s"


def dask(lab):
    from distributed import Client

    def heavy(case):
        return str(sum(n * n for n in range(400_000)))

    def light(case):
        return case.input

    for workers in (1, 2):
        with Client(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
            run(lab, cases(lab, 100), heavy, executor=client)
            for function, size in ((heavy, 1000), (light, 50_000)):
                seconds = timed(run, lab, cases(lab, size), function, executor=client)
                yield f"{workers} workers, {function.__name__} function: {size / seconds:,.0f} cases a second"


MEASURES = {each.__name__: each for each in (recorded, requests, long_outputs, reopening, importing, dask)}

if __name__ == "__main__":
    if len(sys.argv) == 2:
        with tempfile.TemporaryDirectory() as folder:
            for line in MEASURES[sys.argv[1]](ek.Lab(Path(folder) / "lab")):
                print(f"{sys.argv[1]:14}{line}", flush=True)
    else:
        for name in sys.argv[1:] or MEASURES:
            subprocess.run([sys.executable, __file__, name], check=True)
