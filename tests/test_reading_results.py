"""Other tools' results.

The files were written by Inspect 0.3.299, promptfoo 0.121.20 and lm-eval 0.4.13 against a stand-in server, and then
cleared of tracebacks and local paths. There `big` knows every capital, `weak` and `small` get Peru wrong, `small` is
refused on Kenya, one judge gives no verdict and another is down.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evalkit as ek
from evalkit.core.errors import InputError

FILES = Path(__file__).parent / "files" / "results"


def outcomes(results):
    assert results["score"].notna().equals(results["status"] == "scored")
    return [row.score if row.status == "scored" else row.status for row in results.itertuples()]


def test_inspect_logs_in_both_formats():
    results = ek.read_results([FILES / "inspect-big.json", FILES / "inspect-small.eval"])
    assert list(results["candidate"].unique()) == ["openai-api/local/big", "openai-api/local/small"]
    assert list(results["case_id"]) == ["france", "japan", "peru", "kenya"] * 2
    assert outcomes(results) == [1, 1, 1, 1, 1, 1, 0, "request_error"]
    assert results["output"][6] == "Cusco"
    table = ek.compare(results, baseline="openai-api/local/big").table
    assert table.loc["openai-api/local/small", ["n", "delta"]].tolist() == [3, pytest.approx(-1 / 3)]


@pytest.mark.parametrize(("name", "status"), [("down", "grader_error"), ("unreadable", "unreadable")])
def test_a_failed_inspect_judge_gives_no_score(name, status):
    results = ek.read_results(FILES / f"inspect-judge-{name}.eval")
    assert outcomes(results) == [1, status, 1, status]
    assert list(results["repeat"]) == [0, 0, 1, 1]


def test_samples_that_inspect_never_reached_are_not_run(tmp_path):
    log = json.loads((FILES / "inspect-big.json").read_bytes())
    log["samples"] = [sample for sample in log["samples"] if sample["id"] != "peru"]
    (tmp_path / "log.json").write_text(json.dumps(log))
    assert outcomes(ek.read_results(tmp_path / "log.json")) == [1, 1, "not_run", 1]


def test_promptfoo_errors_stay_errors():
    results = ek.read_results(FILES / "promptfoo.json")
    small = results.query("candidate == 'openai:chat:small' and grader == 'promptfoo' and repeat == 1")
    assert outcomes(small) == [1, 0.5, "request_error", "unreadable", "grader_error", "grader_error"]
    assert small["passed"].tolist()[:2] == [True, False]
    assert results["case_id"].nunique() == 6
    assert outcomes(results.query("grader == 'capitalised'")) == [1] * 4


def test_lm_eval_means_equal_those_it_printed():
    with pytest.warns(UserWarning, match="bleu"):
        results = ek.read_results(FILES / "lm-eval")
    assert results.groupby(["candidate", "grader"])["score"].mean().round(4).to_dict() == {
        ("big", "exact_match,whole"): 1,
        ("big", "exact_match,lower"): 0,
        ("weak", "exact_match,whole"): 0.6667,
        ("weak", "exact_match,lower"): 0,
    }


def test_lm_eval_samples_in_an_array_with_scores_as_text(tmp_path):
    samples = [{"doc_id": n, "resps": [["Lima"]], "metrics": ["f1"], "f1": f1} for n, f1 in enumerate([1, "0.5"])]
    (tmp_path / "samples.json").write_text(json.dumps(samples))
    assert outcomes(ek.read_results(tmp_path / "samples.json")) == [1, 0.5]


def test_two_runs_of_one_model_are_two_candidates(tmp_path):
    paths = {name: shutil.copy(FILES / "inspect-big.json", tmp_path / f"{name}.json") for name in ("old", "new")}
    assert list(ek.read_results(paths)["candidate"].unique()) == ["old", "new"]
    names = ek.read_results(list(paths.values()))["candidate"].unique()
    assert list(names) == ["openai-api/local/big (old)", "openai-api/local/big (new)"]


def test_tasks_that_share_ids_are_not_paired():
    results = ek.read_results([FILES / "inspect-big.json", FILES / "inspect-judge-down.eval"])
    assert {"capitals/france", "down/france"} <= set(results["case_id"])


def test_long_and_wide_tables_agree(tmp_path):
    (tmp_path / "long.csv").write_text("Model;ID;Score\na;01;0,5\na;02;pass\nb;01;\nb;02;0\n")
    (tmp_path / "wide.csv").write_text("id,a,b\n01,0.5,NA\n02,TRUE,0\n")
    long = ek.read_results(tmp_path / "long.csv")
    assert outcomes(long) == [0.5, 1, "not_run", 0]
    assert list(long["case_id"]) == ["01", "02"] * 2
    pd.testing.assert_frame_equal(long, ek.read_results(tmp_path / "wide.csv"))


def test_a_results_table_survives_being_saved(tmp_path):
    results = ek.read_results(FILES / "promptfoo.json")
    results.to_csv(tmp_path / "results.csv")
    columns = ["candidate", "case_id", "repeat", "grader", "status", "score", "passed"]
    pd.testing.assert_frame_equal(ek.read_results(tmp_path / "results.csv")[columns], results[columns])


def test_a_zero_beside_an_error_is_no_score():
    rows = [
        {"id": 1, "score": 0, "error": "timed out"},
        {"id": 2, "score": 0, "status": "error"},
        {"id": 3, "score": 0},
    ]
    assert outcomes(ek.read_results(rows)) == ["request_error", "request_error", 0]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "id,a,b\n1,1,0\n2,O.5,1\n", "line 3: under 'a', 'O.5' is not a number"),
        ("a.csv", "model,id,score\na,1,1\na,1,0\n", "more than one score"),
        ("a.csv", "model,score\na,1\n", "no 'case_id'"),
        ("a.csv", "id,score,status\n1,0,crashed\n", "the status 'crashed'"),
        ("a.csv", "id,a,b\n1,1,0\n2,0,0\nMean,0.5,0\n", "line 4: 'Mean' looks like a row of totals"),
        ("a.csv", "task,a,b\nx,1,0\nTotal:,1,0\n", "row of totals"),
        ("a.eval", "not an archive", "damaged"),
        ("a.json", '{"eval": {}, "samples": [{}]}', "layout is unknown"),
    ],
)
def test_faulty_results_are_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        ek.read_results(tmp_path / name)


def fields(value):
    """Each field in a JSON value, as its parent and key."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from fields(value[key])


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(
    st.sampled_from(["inspect-big.json", "promptfoo.json"]),
    st.randoms(use_true_random=False),
    st.sampled_from([None, "", "x", -1, 0.5, [], {}, [{}]]),
)
def test_a_log_with_odd_fields_is_read_or_refused(tmp_path_factory, name, random, odd):
    log = json.loads((FILES / name).read_bytes())
    for parent, key in random.sample(list(fields(log)), 10):
        parent[key] = odd
    path = tmp_path_factory.getbasetemp() / name
    path.write_text(json.dumps(log))
    try:
        results = ek.read_results(path)
    except InputError as error:
        assert name in str(error) or "more than one score" in str(error)
    else:
        assert results["score"].notna().equals(results["status"] == "scored")
