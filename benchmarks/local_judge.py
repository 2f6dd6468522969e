"""Measures a local rules judge against the human labels of the DFKI English-German test suite.

Usage: python benchmarks/local_judge.py [MODEL]
"""

import gzip
import json
import random
import sys
import tempfile
from pathlib import Path

import pandas as pd

import evalkit as ek

ITEMS = Path(__file__).resolve().parents[2] / "shared" / "data" / "dfki-testsuite-ende" / "items.json.gz"
EACH = 150
# The suite names a phenomenon for each sentence, and has no rules in words.
RULE = "It is a correct German translation of '{source_sentence}', above all in this respect: {phenomenon}."


def sample() -> pd.DataFrame:
    """As many translations that people judged right as wrong, each of another sentence."""
    items, draw, rows = json.loads(gzip.decompress(ITEMS.read_bytes()))["items"], random.Random(0), []
    draw.shuffle(items)
    unused = iter(items)
    for label, own, other in (("fail", "negative", "positive"), ("pass", "positive", "negative")):
        wanted = len(rows) + EACH
        while len(rows) < wanted:
            item = next(unused)
            if texts := [
                text for text in item[f"{own}_tokens"] if text.strip() and text not in item[f"{other}_tokens"]
            ]:
                case = {"id": item["id"], "input": item["source_sentence"], "rules": [RULE.format(**item)]}
                rows.append({**case, "translation": draw.choice(texts), "label": label})
    return pd.DataFrame(rows)


def main(model: str = "google/flan-t5-base") -> None:
    labelled = sample()
    with tempfile.TemporaryDirectory() as folder:
        lab = ek.Lab(folder)
        gold = lab.add_dataset("dfki", labelled.drop(columns="label"))
        rules = lab.verify_rules(gold, ek.Recorded("translation"), judge=f"{model}@local", arms=["hidden"]).rules
    print(pd.crosstab(labelled["label"].rename("people"), rules["verdict"].rename("judge")))
    decided = rules[rules["verdict"].isin(["pass", "fail"])].rename(columns={"case_id": "id", "verdict": "label"})
    print(ek.meta_evaluate(labelled[["id", "label"]], decided[["id", "label"]]).table.loc[["accuracy", "kappa"]])


if __name__ == "__main__":
    main(*sys.argv[1:])
