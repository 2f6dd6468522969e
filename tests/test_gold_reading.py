import json

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from outside import DATA, needs_data

import evalkit as ek
from evalkit import InputError
from evalkit.readers.gold import by_item, read_gold

fuzz = settings(derandomize=True, deadline=None, max_examples=100, database=None)


def error_row(target, severity="Major", category="Accuracy/Mistranslation", **more):
    row = {"system": "a", "seg_id": 1, "rater": "r1", "source": "Good day", "target": target}
    return row | {"category": category, "severity": severity} | more


@needs_data
def test_ted_scores_equal_the_published_score_file():
    gold = read_gold(DATA / "mqm-ted-ende/mqm_ted_ende.tsv.gz").set_index("id")
    published = read_gold(DATA / "mqm-ted-ende/mqm_ted_ende.avg_seg_scores.tsv.gz")
    scores = published.set_index(published["id"].str.replace("ref-A", "ref"))["score"]
    assert len(gold) == len(scores) == 7406
    assert gold["score"].to_dict() == pytest.approx(scores.to_dict())
    assert gold.groupby("system")["serious"].sum()[["ref", "Facebook-AI", "Nemo"]].tolist() == [72, 73, 160]
    marks = pd.DataFrame(gold["errors"].sum())
    assert marks["severity"].value_counts().to_dict() == {"major": 1867, "minor": 2164}
    assert (marks["side"] == "source").sum() == 14
    assert not gold["output"].str.contains("<v>|</v>").any()
    unbalanced = gold.loc["metricsystem1/475"]
    assert "?" in [unbalanced["output"][mark["start"] : mark["end"]] for mark in unbalanced["errors"]]
    assert gold.loc["Nemo/1", "expected"] == gold.loc["ref/1", "output"]
    assert gold.loc["ref/1", "expected"] is None


@needs_data
def test_three_raters_are_kept_apart_and_then_averaged():
    gold = read_gold(DATA / "mqm-2023-zhen-3raters/sxs_mqm_generalMT2023_zhen.tsv.gz")
    items = by_item(gold)
    assert (len(gold), len(items), set(items["raters"])) == (11310, 3770, {3})
    penalties = sorted(-items.groupby("system")["score"].mean().round(3))
    assert penalties == [2.665, 2.806, 3.559, 3.678, 3.775, 4.140, 4.600, 5.597, 7.009, 7.332]


@needs_data
def test_a_file_of_scores_alone_gives_the_published_means():
    gold = read_gold(DATA / "mqm-newstest2020-ende/mqm_newstest2020_ende.avg_seg_scores.tsv.gz")
    penalties = sorted(-gold.groupby("system")["score"].mean().round(2))
    assert penalties == [0.75, 0.91, 1.41, 2.02, 2.25, 2.33, 2.35, 2.45, 2.48, 2.99]


def test_pairwise_preferences(tmp_path):
    pair = {"input": "Q", "output_1": "A", "output_2": "B", "results": [{"winner": "1"}]}
    (tmp_path / "pairs.json").write_text(json.dumps([pair | {"label": 2}, pair | {"label": 1}]))
    gold = read_gold(tmp_path / "pairs.json")
    assert gold[["id", "output", "other_output", "label", "score"]].values.tolist() == [
        ["1", "A", "B", "2", 0.0],
        ["2", "A", "B", "1", 1.0],
    ]
    assert "results" not in gold


def test_a_spreadsheet_as_people_save_it(tmp_path):
    lines = [
        "Review, March",
        "",
        "ID;Source;Translation;Score;Serious;Errors",
        '007;Thanks;Dänke;0,5;yes;"[{""start"": 1, ""end"": 2, ""severity"": ""Major""}]"',
        "008;No;NA;1;no;",
        "009;Later;Später;;;",
    ]
    (tmp_path / "gold.csv").write_text("\r\n".join(lines), encoding="utf-16")
    gold = read_gold(tmp_path / "gold.csv")
    assert gold["id"].tolist() == ["007", "008", "009"]
    assert gold["output"].tolist() == ["Dänke", "NA", "Später"]
    assert gold["score"].tolist()[:2] == [0.5, 1]
    assert gold["serious"].tolist()[:2] == [True, False]
    assert gold["errors"].tolist() == [
        [{"start": 1, "end": 2, "side": "target", "category": None, "severity": "major"}],
        [],
        None,
    ]
    assert gold.loc[2, ["score", "serious"]].isna().all()
    pd.testing.assert_frame_equal(read_gold(gold), gold)


def test_an_empty_output_is_kept_and_a_row_of_totals_is_refused(tmp_path):
    path = tmp_path / "gold.csv"
    path.write_text("id,input,output,score\n1,Hi,Hallo,1\n2,Bye,,0\n")
    assert read_gold(path)["output"].tolist() == ["Hallo", ""]
    path.write_text(path.read_text() + "Total,,,1\n")
    with pytest.raises(InputError, match="line 4: 'Total' has no input"):
        read_gold(path)


def test_raters_merge_and_a_tied_label_is_no_label():
    votes = [("x", 1, "Pass", False), ("x", 0, "pass", True), ("x", 1, "fail", False)]
    votes += [("y", 0, "fail", True), ("y", 1, "pass", False)]
    frame = pd.DataFrame(votes, columns=["id", "score", "label", "serious"]).assign(rater=list("abcab"))
    items = by_item(read_gold(frame))
    assert items["score"].tolist() == pytest.approx([2 / 3, 0.5])
    assert items["label"].tolist() == ["pass", None]
    assert items["serious"].tolist() == [False, True]


def test_spans_follow_the_text_when_copies_differ_in_outer_space():
    gold = read_gold([error_row(" Guten <v>Tag</v>"), error_row("<v>Guten</v> Tag ", rater="r2")])
    marked = [row.output[row.errors[0]["start"] : row.errors[0]["end"]] for row in gold.itertuples()]
    assert marked == ["Tag", "Guten"]


def test_segments_numbered_within_documents_stay_apart():
    gold = read_gold([error_row("Eins", doc="d1"), error_row("Zwei", "No-error", doc="d2")])
    assert gold.set_index("id")["score"].to_dict() == {"a/d1:1": -5, "a/d2:1": 0}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"id": 7, "score": 1}, {"id": "7", "score": 0}], "'7' is used twice"),
        ([{"id": 1, "output": "x"}], "holds no judgements"),
        ([{"id": 1, "score": "good"}], "'good' is not a number"),
        ([{"id": 1, "score": float("inf")}], "is not a number"),
        ([{"id": 1, "score": 1}, {"id": None, "score": 1}], "row 2, has no id"),
        ([{"id": 1, "serious": "maybe"}], "'maybe' does not say"),
        ([{"id": 1, "output": "abc", "errors": [{"start": 1, "end": 9}]}], "only 3 characters"),
        ([{"id": 1, "errors": [{"start": 5, "end": 2}]}], "two offsets, in order"),
        ([{"id": 1, "rater": name, "output": name, "score": 1} for name in "ab"], "has another output"),
        ([error_row("x", "Huge")], "'huge' must be one of"),
        ([error_row("x"), error_row("x", None)], "no severity"),
        ([error_row("Tag"), error_row("Nacht")], "target text differs"),
    ],
)
def test_faults_are_named(rows, message):
    with pytest.raises(InputError, match=message):
        read_gold(rows)


def test_ids_that_went_through_a_float_column_still_match(tmp_path):
    (tmp_path / "a.csv").write_text("system,seg_id,score\na,1.0,3\na,2.0,4\n")
    assert list(read_gold(tmp_path / "a.csv")["id"]) == ["a/1", "a/2"]
    assert list(read_gold([{"id": "1.0", "score": 1}, {"id": "1.1", "score": 0}])["id"]) == ["1.0", "1.1"]


def test_a_row_of_totals_is_not_an_item(tmp_path):
    (tmp_path / "a.csv").write_text("id,score\na,3\nb,4\nAverage,3.5\n")
    with pytest.raises(InputError, match="line 4: 'Average' looks like a row of totals"):
        read_gold(tmp_path / "a.csv")


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_a_score_file_with_any_line_end(tmp_path, end):
    (tmp_path / "a.tsv").write_bytes(f"system mqm_avg_score seg_id{end}a\t-1.5 1{end}".encode())
    assert list(read_gold(tmp_path / "a.tsv")["score"]) == [-1.5]


@fuzz
@given(st.lists(st.text("ab <>/ü中", max_size=6), min_size=3, max_size=3))
def test_a_marked_stretch_comes_back_exactly(parts):
    before, marked, after = parts
    (item,) = read_gold([error_row(f"{before}<v>{marked}</v>{after}")]).itertuples()
    assert item.output == before + marked + after
    assert (item.errors[0]["start"], item.errors[0]["end"]) == (len(before), len(before + marked))


@fuzz
@given(st.lists(st.sampled_from(["<v>", "</v>", "<v", "v>", "<", "a", " ", "😀"]), max_size=8).map("".join))
def test_any_arrangement_of_marks_gives_a_span_inside_the_text(target):
    (item,) = read_gold([error_row(target)]).itertuples()
    (mark,) = item.errors
    assert item.score == -5
    assert mark["start"] is None or 0 <= mark["start"] <= mark["end"] <= len(item.output)


odd = st.sampled_from([None, "", " ", "Bank", "river", "source", "major", "MINOR", "non-translation", 3, [], {}])
marks = st.fixed_dictionaries(
    {"severity": st.just("major") | odd}, optional={"span": odd, "side": odd, "category": odd}
)


@settings(fuzz, max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(marks, max_size=2), min_size=30, max_size=30))
def test_a_judges_marks_lie_inside_the_text_or_are_unreadable(served, provider, replies):
    provider.models["rater"] = lambda seen: json.dumps({"errors": replies[int(seen.prompt.split("@@")[1])]})
    cases = served.add_dataset("set", [{"input": f"@@{n}@@ river", "mt": "Die Bank"} for n in range(30)])
    results = served.run(cases, ek.Recorded("mt"), graders=[ek.Mqm("rater@free")], progress=False).results
    assert set(results["status"]) <= {"scored", "unreadable"}
    for row in results.query("status == 'scored'").itertuples():
        assert len(row.detail["errors"]) == len(replies[int(row.case_id) - 1])
        for mark in row.detail["errors"]:
            text = row.output if mark["side"] == "target" else cases.cases["input"][int(row.case_id) - 1]
            assert mark["start"] is None or 0 <= mark["start"] <= mark["end"] <= len(text)
