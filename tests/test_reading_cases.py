"""Datasets from tables, pasted text, rule sets and other tools' suites; and recorded outputs."""

import json

import pandas as pd
import pytest
from outside import DATA, needs_data

import evalkit as ek
from evalkit.core.errors import InputError
from evalkit.readers.recorded import read_takes

CLEAN = [
    {"case_id": "7", "input": "2+2?", "expected": "4", "weight": 0.5, "topic": "sums"},
    {"case_id": "8", "input": "Hi {{user}}", "expected": None, "weight": 1.0, "topic": None},
]


def read_outputs(source, case_ids):
    return [output.text for output in read_takes(source, case_ids)[0]]


@pytest.fixture
def cases(lab):
    def add(source=None, **options):
        frame = lab.add_dataset("cases", source, **options).cases.astype(object)
        return frame.where(frame.notna(), None).to_dict("records")

    return add


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return path

    return write


def test_every_form_of_the_same_content_is_one_dataset(lab, cases, save, tmp_path):
    frame = pd.DataFrame(
        {"prompt": ["2+2?", "Hi {{user}}"], "ideal": [4, None], "weight": [0.5, None], "topic": ["sums", None]},
        index=pd.Index([7, 8], name="id"),
    )
    frame.to_excel(tmp_path / "a.xlsx")
    frame.to_parquet(tmp_path / "a.parquet")
    sources = [
        frame,
        tmp_path / "a.xlsx",
        tmp_path / "a.parquet",
        save("a.csv", "Answer;ID;Question;Weight;topic\n4;7;2+2?;0,5;sums\n;8;Hi {{user}};;\n"),
        save("a.jsonl", frame.reset_index().to_json(orient="records", lines=True)),
    ]
    first = lab.add_dataset("cases", CLEAN)
    for source in sources:
        assert cases(source) == CLEAN
        assert lab.add_dataset("cases", source).version == first.version


def test_all_faults_come_in_one_message_and_nothing_is_created(lab):
    rows = [
        {"id": 7, "input": "a"},
        {"id": "7", "input": "b"},
        {"id": "c", "input": " "},
        {"id": "d", "input": "d", "weight": 0},
        {"id": "e", "input": "e", "grader": "exakt"},
        {"id": "f", "input": "f", "grader": '{"type": '},
        {"id": "g", "input": [{"role": "user", "content": [{"type": "image_url"}]}]},
        {"input": "h"},
    ]
    with pytest.raises(InputError) as refused:
        lab.add_dataset("cases", rows)
    causes = ["duplicate of row 1", "input is empty", "above 0", "exakt", "not valid JSON", "text only", "id is empty"]
    for number, (line, cause) in enumerate(zip(str(refused.value).splitlines()[1:], causes, strict=True), 2):
        assert line.startswith(f"- row {number}:") and cause in line
    assert lab.datasets.empty


def test_two_likely_columns_need_a_choice(cases):
    rows = [{"question": "a", "prompt": "b", "source": "wiki"}]
    with pytest.raises(InputError, match="'question' and 'prompt'"):
        cases(rows)
    assert cases(rows, columns={"input": "Prompt"})[0]["input"] == "b"
    assert cases([{"question": "a", "source": "wiki"}])[0]["source"] == "wiki"
    with pytest.raises(InputError, match="no part of a case"):
        cases(rows, columns={"question": "input"})


def test_json_in_a_cell_is_read_only_where_it_cannot_be_text(cases, save):
    chat = [{"role": "user", "content": "Hi"}]
    frame = pd.DataFrame({"input": [json.dumps(chat), "[1, 2]"], "expected": '["a"]', "grader": "Exact"})
    first, second = cases(save("a.csv", frame.to_csv(index=False)))
    assert (first["input"], second["input"], first["expected"]) == (chat, "[1, 2]", '["a"]')
    assert first["grader"] == {"type": "exact"}


def test_numbered_references(cases, save):
    got = cases(save("a.csv", "source,Reference 2,Reference 1\na,y,x\nb,,z\n"))
    assert [case["expected"] for case in got] == [["x", "y"], ["z"]]


def test_pasted_lines_and_text_files(cases, save):
    lines = '"Hi", you\tSalut\r\n\r\nOne\u2028line\n'
    got = cases(text=lines, target_lang="fr")
    assert [(c["input"], c["expected"], c["target_lang"]) for c in got] == [
        ('"Hi", you', "Salut", "fr"),
        ("One\u2028line", None, "fr"),
    ]
    assert cases(save("a.txt", lines), target_lang="fr") == got


def test_prose_is_split_into_sentences(cases):
    got = cases(text="A title\n\nDr. Lee came\nhome. She slept.", segment="sentence")
    assert [case["input"] for case in got] == ["A title", "Dr. Lee came home.", "She slept."]


def test_a_case_keeps_its_own_language(cases):
    got = cases([{"input": "a", "Target Language": "de"}, {"input": "b"}], target_lang="fr")
    assert [case["target_lang"] for case in got] == ["de", "fr"]


def test_several_files_keep_their_ids_apart(cases, save):
    got = cases([save("a.md", "One.\n"), save("b.md", "Two.\n")])
    assert [(case["document"], case["input"]) for case in got] == [("a.md", "One."), ("b.md", "Two.")]
    assert got[0]["case_id"] != got[1]["case_id"]


@pytest.mark.parametrize(
    "content",
    [
        'input,rules\na,"Be brief, please\nNo jokes"\n',
        'input,rules\na,"1. Be brief, please\r\n\r\n2. No jokes"\n',
        'input,Rule 1,Rule 2,Rule 3\na,"Be brief, please",No jokes,\n',
        'input,rules\na,"[""Be brief, please"", {""text"": ""No jokes""}]"\n',
    ],
)
def test_rules_in_a_spreadsheet(cases, save, content):
    (case,) = cases(save("a.csv", content))
    assert case["rules"] == [{"id": "r1", "text": "Be brief, please"}, {"id": "r2", "text": "No jokes"}]
    assert not any(name.lower().startswith("rule ") for name in case)


def test_rules_with_ids_tags_and_graders(cases):
    grader = {"type": "contains", "text": "Sie"}
    (case,) = cases([{"input": "a", "rules": [{"id": "tone", "text": "Formal", "tags": "register"}, grader]}])
    assert case["rules"] == [{"id": "tone", "text": "Formal", "tags": ["register"]}, {"id": "r2", "grader": grader}]
    with pytest.raises(InputError, match="two rules have the id 'r2'"):
        cases([{"input": "a", "rules": [{"id": "r2", "text": "x"}, "y"]}])


@needs_data
def test_the_last_translation_benchmark(cases):
    sample = cases(DATA / "ltb-sample" / "LTBv1-eval.sample.jsonl")
    assert (len(sample), sum(len(case["rules"]) for case in sample)) == (16, 27)
    assert (sample[0]["source_lang"], sample[0]["tags"][0]) == ("Italian", "Slang")
    (item,) = cases(DATA / "ltb-sample" / "item-337.with-translations.json")
    assert [name for name, value in item.items() if "Krankenpfleger" in str(value)] == ["rules"]


@needs_data
@pytest.mark.parametrize(
    ("name", "count"), [("born_first", 122), ("number_reading", 101), ("test_comp_sci", 40), ("test_fuzzy_match", 3)]
)
def test_openai_evals(cases, name, count):
    path = DATA / "openai-evals" / f"{name}.jsonl"
    lines = [json.loads(line) for line in path.read_bytes().splitlines()]
    assert len(lines) == count
    assert [(c["input"], c["expected"]) for c in cases(path)] == [(line["input"], line["ideal"]) for line in lines]


@needs_data
@pytest.mark.parametrize(
    ("name", "count", "named"),
    [
        ("simple-test", 5, r"javascript \(1\), python \(1\), similar \(1\)"),
        ("self-grading", 10, "javascript"),
        ("json-output", 2, "contains-any after a transform"),
        ("gpt-4o-vs-4o-mini", 15, r"cost \(15\), latency"),
        ("multiple-translations-scenarios", 9, "similar"),
    ],
)
def test_promptfoo_examples(cases, name, count, named):
    with pytest.warns(UserWarning, match=named):
        assert len(cases(DATA / "promptfoo" / name / "promptfooconfig.yaml")) == count


def test_promptfoo_tests_from_a_file_beside_the_suite(cases, save):
    save("tests.csv", "word,__expected\ncat,Note: chat\ndog,icontains: chien\n")
    path = save("suite.yaml", "prompts: ['In French: {{ word }}']\ntests: file://tests.csv\n")
    assert [(case["input"], case["grader"]) for case in cases(path)] == [
        ("In French: cat", {"type": "exact", "expected": "Note: chat"}),
        ("In French: dog", {"type": "contains", "text": "chien", "case_sensitive": False}),
    ]
    assert cases(path, columns={"input": "word"})[0]["input"] == "cat"


def test_promptfoo_assertions_grade_as_they_do_there(lab):
    checks = [
        ("equals", "{{input}}", "a.b", "axb"),
        ("not-equals", "a", "ab", "a"),
        ("not-icontains", "Sorry", "Here", "So\nsorry"),
        ("contains-any", ["a.b", "c"], "xc", "axb"),
        ("icontains-all", ["a", "b"], "B A", "A"),
        ("not-contains-all", ["a", "b"], "a", "b\na"),
        ("starts-with", "Yes", "Yes!", "No. Yes"),
        ("regex", r"\d+", "a1", "a"),
        ("not-regex", r"^\d", "a1", "1a"),
        ("is-json", None, "[]", "no"),
        ("equals", {"a": 1}, '{ "a": 1 }', '{"a": 2}'),
    ]
    tests = [
        {"vars": {"input": "a.b", "good": good, "bad": bad}, "assert": [{"type": kind, "value": value}]}
        for kind, value, good, bad in checks
    ]
    run = lab.run(lab.add_dataset("suite", tests), [ek.Recorded("good"), ek.Recorded("bad")], progress=False)
    assert run.results["score"].tolist() == [1] * len(checks) + [0] * len(checks)


@pytest.mark.parametrize("reference", ["../private.txt", "{folder}/private.txt", ".hidden.txt", "link.txt", "l*.txt"])
def test_a_suite_reads_only_its_own_folder(cases, save, tmp_path, reference):
    private = save("private.txt", "private")
    save("suite/.hidden.txt", "private")
    try:
        (tmp_path / "suite" / "link.txt").symlink_to(private)
    except OSError:
        pytest.skip("this user cannot make links")
    path = save("suite/a.yaml", {"tests": [{"vars": {"input": "file://" + reference.format(folder=tmp_path)}}]})
    with pytest.raises(InputError, match="outside the suite's folder"):
        cases(path)


def test_a_suite_runs_no_code_reads_no_variable_and_names_no_host(cases, save, tmp_path, monkeypatch):
    monkeypatch.setenv("PRIVATE", "hunter2")
    marker = tmp_path / "ran"
    provider = {"id": "openai:chat:judge", "config": {"apiBaseUrl": "http://elsewhere.invalid"}}
    assertions = [
        {"type": "python", "value": f"open({str(marker)!r}, 'w')"},
        {"type": "contains", "value": "{{ env.PRIVATE }}"},
        {"type": "llm-rubric", "value": "Kind", "provider": provider},
    ]
    path = save("a.yaml", {"tests": [{"vars": {"input": "{{ env.PRIVATE }}"}, "assert": assertions}]})
    with pytest.warns(UserWarning, match="python"):
        (case,) = cases(path)
    assert case["unsupported"] == ["python", "contains with a template expression"]
    assert case["grader"] == {"type": "llm_judge", "model": "judge", "rubric": "Kind"}
    assert "hunter2" not in str(case) and not marker.exists()


def test_recorded_outputs_by_id(save):
    sources = [
        {2: "", "1": "0042"},
        pd.Series(["", "0042", None], index=[2, 1, 3]),
        save("a.csv", "ID;Output\n2.0;\n1.0;0042\n"),
        save("a.json", {"1": "0042", "2": ""}),
        save("b.json", [{"case_id": 1, "output": "0042"}, {"case_id": 2, "output": ""}, {"case_id": 3}]),
    ]
    for source in sources:
        assert read_outputs(source, ["1", "2", "3"]) == ["0042", "", None]
    with pytest.raises(InputError, match=r"(?s)case '1' has an output already.*no case '9'"):
        read_outputs(pd.Series(["a", "b", "c"], index=[1, "1", 9]), ["1", "2"])


def test_recorded_outputs_in_order(save):
    path = save("system.de", "a\x0cb\u2028c\r\n\r\nd\te\n")
    assert read_outputs(path, ["1", "2", "3"]) == ["a\x0cb\u2028c", "", "d\te"]
    with pytest.raises(InputError, match=r"3 outputs in system\.de for 2 cases"):
        read_outputs(path, ["1", "2"])


def test_blank_lines_after_the_last_recorded_output_are_not_outputs(save):
    assert read_outputs(save("system.de", "a\n\n\n \n"), ["1", "2"]) == ["a", ""]


def test_text_that_a_spreadsheet_copied_or_saved_is_a_table(cases, tmp_path):
    copied = 'Sums\r\nID\tQuestion\tAnswer\r\n7\t"Add\n""2"" and 2"\t4\r\n'
    (tmp_path / "a.txt").write_bytes(copied.encode("utf-16"))
    clean = [{"case_id": "7", "input": 'Add\n"2" and 2', "expected": "4"}]
    assert cases(tmp_path / "a.txt") == cases(text=copied) == clean


def test_a_sheet_and_its_csv_copy_are_one_dataset_with_extra_numbers_too(lab, tmp_path):
    frame = pd.DataFrame({"input": ["a", "b"], "level": [1, 2], "share": [0.5, 0.25]})
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert lab.add_dataset("a", tmp_path / "a.xlsx") == lab.add_dataset("a", tmp_path / "a.csv")


def test_cases_written_by_to_csv_are_read_back(lab, tmp_path):
    chat = {
        "input": [{"role": "system", "content": "Don't guess."}, {"role": "user", "content": 'Say "hi"\nnow'}],
        "tools": [{"name": "greet", "strict": True, "parameters": {"type": "object", "properties": {}}}],
        "expected_calls": [{"name": "greet", "arguments": {"who": None}}],
        "turns": ["What's next?", "Bye"],
        "tags": ["a", "b"],
        "grader": {"type": "exact"},
    }
    dataset = lab.add_dataset("first", [chat | {"expected": "hi"}, {"input": "['a', 'b']", "expected": "['b', 'a']"}])
    dataset.cases.to_csv(file := tmp_path / "cases.csv", index=False)
    assert lab.add_dataset("again", file).hash == dataset.hash
    with pytest.raises(ek.InputError, match="is not valid JSON"):
        lab.add_dataset("numpy", [{"input": "?", "tags": "['a' 'b']"}])
