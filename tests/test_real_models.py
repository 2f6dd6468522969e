"""Real models, in this process and behind a real server. Their exact words are never asserted."""

import json
import sys
from pathlib import Path

import pytest
from servers import serving

import evalkit as ek

pytestmark = pytest.mark.slow

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITALS = "".join(
    f"What is the capital of {country}?\t{city}\n"
    for country, city in [("France", "Paris"), ("Japan", "Tokyo"), ("the Republic of Italy, in Europe", "Rome")]
)


@pytest.fixture
def server(tmp_path):
    command = [Path(sys.executable).with_name("transformers"), "serve", "--dtype", "float32"]
    with serving(command, tmp_path, tries=1200, pause_s=0.1) as url:
        yield url


def test_a_real_server_answers_within_its_limit_and_its_reservation(lab, server):
    lab.add_endpoint("real", server, price=ek.Price(1, 2))
    candidate = ek.Candidate(f"{SMALL}@real", max_tokens=12, temperature=0)
    run = lab.run(
        lab.add_dataset("capitals", text=CAPITALS), candidate, graders=ek.Contains(), budget=0.01, concurrency=1
    )
    requests = run.requests
    assert (run.status, run.scores["errors"][0], set(requests["status"])) == ("completed", 0, {"ok"})
    assert requests["output_tokens"].between(1, 12).all() and not requests["estimated"].any()
    assert 0 < run.cost <= run.estimate.worst_case and run.outputs["output"].str.strip().all()


def test_a_batch_gives_what_one_by_one_gives_by_name_or_folder(lab):
    from huggingface_hub import snapshot_download

    lab.add_dataset("capitals", text=CAPITALS)
    folder = snapshot_download(SMALL, allow_patterns=["*.json", "*.safetensors"])
    batched = lab.run("capitals", ek.Candidate(f"{SMALL}@local", max_tokens=12), graders=ek.Contains())
    alone = lab.run("capitals", ek.Candidate(f"{folder}@local", max_tokens=12), graders=ek.Contains(), concurrency=1)
    assert batched.outputs["output"].tolist() == alone.outputs["output"].tolist()
    assert batched.outputs["output"].nunique() == 3 and batched.cost == batched.scores["cost"][0] == 0


def test_a_seq2seq_model_answers_and_judges_and_a_long_prompt_is_one_error(lab):
    lab.add_dataset("cases", text=CAPITALS + "word " * 9000)
    judge = ek.Judge("google/flan-t5-base@local", "The answer names a city.")
    results = lab.run("cases", ek.Candidate("google/flan-t5-base@local", max_tokens=8), graders=judge).results
    assert results["status"].tolist() == ["scored"] * 3 + ["request_error"] and "do not fit" in results["reason"][3]
    assert results["score"][:3].between(0, 1, inclusive="neither").all()


def test_a_model_that_needs_its_own_code_is_not_loaded(lab, numbers, tmp_path):
    (folder := tmp_path / "model").mkdir()
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    run = lab.run(numbers(2), f"{folder}@local", graders=ek.Exact())
    assert run.status == "failed" and "could not be loaded" in run.stop_reason and not (tmp_path / "ran").exists()
