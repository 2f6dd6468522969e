"""Conversations, calls and images, wherever they are shown."""

import pytest
from browser import browser, requests_for
from playwright.sync_api import expect
from test_images import noise, picture

import evalkit as ek

HOSTILE = '<img src=x onerror="alert(1)"></script>'


def calling(name, **arguments):
    return {"role": "assistant", "tool_calls": [{"id": name, "name": name, "arguments": arguments}]}


def result(name, text):
    return {"role": "tool", "tool_call_id": name, "content": text}


def agent(case):
    said = [calling("find", order=7), result("find", HOSTILE), calling("refund", amount=90, note=HOSTILE)]
    ending = [result("refund", "done"), {"role": "assistant", "content": "I have refunded $90."}]
    return ek.Output(messages=[{"role": "system", "content": "Secret prompt"}, *case.input_messages, *said, *ending])


@pytest.fixture
def run(lab):
    history = [{"role": "user", "content": "Hello"}, calling("greet"), result("greet", "hi")]
    expected = [{"name": "find", "arguments": {"order": 7}}, {"name": "refund", "arguments": {"amount": 9}}]
    case = {
        "id": "mug",
        "input": [*history, {"role": "user", "content": "It came broken."}],
        "expected_calls": expected,
    }
    dataset = lab.add_dataset("refunds", [case | {"images": picture("teal", (320, 160))}])
    return lab.run(dataset, [agent, ek.Candidate(lambda case: "Sorry.", name="plain")], graders=ek.ToolCalls())


def test_a_case_reads_in_a_terminal(run):
    text = repr(run.show("mug", "agent"))
    assert [line[:30] for line in text.splitlines() if "first wrong call" in line] == ["assistant calls refund(amount="]
    assert "user: [image, 320 × 160]" in text
    with pytest.raises(ek.NotFound, match="mug"):
        run.show("mugs")


def test_a_labeller_sees_the_calls_but_no_prompt_or_grade(run):
    sample = run.sample_for_labels(1)
    widget = ek.labeller(sample)
    views = [widget.view]
    widget._obey({"id": widget.view["id"], "move": 1})
    shown = str([*views, widget.view])
    assert "<b>refund</b>" in shown
    assert "data:image/webp" in shown
    assert not any(word in shown for word in ("Secret", "first wrong call", "<img src=x"))


def test_a_report_stays_small_with_many_large_images(lab, tmp_path):
    cases = [{"input": "?", "images": noise(500, seed), "expected": "x"} for seed in range(40)]
    run = lab.run(lab.add_dataset("d", cases), [agent], graders=ek.Exact())
    assert 0.5e6 < run.report(tmp_path / "r.html").stat().st_size < 4.5e6  # the images take 30 MB


@pytest.mark.slow
def test_every_page_shows_the_image_and_marks_the_first_wrong_call(run, tmp_path):
    pages = [run.report(tmp_path / "run.html"), run.compare("plain").report(tmp_path / "comparison.html")]
    pages.append(tmp_path / "notebook.html")
    pages[-1].write_text(f"<meta charset=utf-8>{run.show('mug')._repr_html_()}")
    with browser() as visit:
        for path in pages:
            visit.page.goto(path.as_uri())
            expect(visit.page.locator(".ek-wrong")).to_contain_text("first wrong call refund(amount=90")
            expect(visit.page.locator(".ek-tool .ek-said:visible").nth(1)).to_have_text(HOSTILE)
            expect(visit.page.locator("img:visible")).to_have_js_property("naturalWidth", 320)
    assert visit.errors == []
    assert visit.requests == requests_for(*pages)
