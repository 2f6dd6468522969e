"""Images in cases, from reading them to sending them."""

import base64
import io
import json
import pickle
import random

import pandas as pd
import pytest
from PIL import Image
from provider import Says, error
from pydantic import TypeAdapter

import evalkit as ek

VERDICT = '{"reason": "fine", "score": 1}'


def picture(colour="red", size=(64, 48), format="PNG"):
    Image.new("RGB", size, colour).save(file := io.BytesIO(), format)
    return file.getvalue()


def noise(side, seed=0):
    Image.frombytes("RGB", (side, side), random.Random(seed).randbytes(3 * side**2)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def colours(lab, *names):
    cases = [{"id": name, "input": "Which colour?", "images": [picture(name)], "expected": name} for name in names]
    return lab.add_dataset("colours", cases)


def sent_images(seen):
    turns = seen.body.get("messages") or seen.body["input"]
    found = []
    for part in (part for turn in turns if isinstance(turn["content"], list) for part in turn["content"]):
        match part:
            case {"source": {"data": data}} | {"image_url": {"url": data}} | {"image_url": str(data)}:
                found.append(base64.b64decode(data.rpartition(",")[2]))
    return found


def looking(seen):
    """Names the colour of the first image, and counts tokens for it."""
    images = sent_images(seen)
    if "rubric" in json.dumps(seen.body):
        return Says(VERDICT, input_tokens=10 + 9000 * len(images))
    name = {picture(name): name for name in ("red", "blue")}.get(images[0], "other") if images else "nothing"
    return Says(name, input_tokens=10 + 2000 * len(images))


def test_every_way_to_give_an_image_makes_the_same_dataset(lab, tmp_path):
    (tmp_path / "in").mkdir()
    (path := tmp_path / "in" / "rot ü.png").write_bytes(picture())
    (tmp_path / "in" / "cases.csv").write_text("input,Image\nWhich?,rot ü.png\n")
    pd.DataFrame([{"input": "Which?", "photo": {"bytes": picture(), "path": None}}]).to_parquet(
        tmp_path / "hub.parquet"
    )
    url = "data:image/png;base64," + base64.b64encode(picture()).decode()
    first = lab.add_dataset("d", tmp_path / "in" / "cases.csv")
    sources = [
        [{"input": "Which?", "images": given}] for given in (path, [str(path)], picture(), url, Image.open(path))
    ]
    for source in (*sources, tmp_path / "hub.parquet", first.cases):
        assert lab.add_dataset("d", source).hash == first.hash
    path.write_bytes(picture("blue"))
    assert lab.add_dataset("d", tmp_path / "in" / "cases.csv").version == 2
    [image] = first.cases["images"][0]
    assert pickle.loads(pickle.dumps(image)).content == picture()


def test_a_column_that_only_has_the_name_stays_as_it_is(lab):
    row = {"input": "Fix it", "image": "python:3.15", "images": 2}
    assert lab.add_dataset("d", [row]).cases.iloc[0].to_dict() == {"case_id": "1", **row}


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ("gone.png", "there is no image at"),
        ("https://example.com/a.png", "is a URL"),
        (b"not a picture", "not a whole PNG"),
        (noise(64)[:5000], "not a whole PNG"),
        (picture(format="BMP"), "not a whole PNG"),
        (picture(size=(8001, 1)), "8,000 pixels"),
        (picture() + bytes(20_000_000), "over 20 MB"),
        ([picture() + bytes(11_000_000)] * 2, "20 is the most"),
    ],
    ids=range(8),
)
def test_a_bad_image_is_refused_with_its_case(lab, given, fault):
    with pytest.raises(ek.InputError, match=f"{fault}.*case 'odd'"):
        lab.add_dataset(
            "d", [{"id": "ok", "input": "?", "images": picture()}, {"id": "odd", "input": "?", "images": given}]
        )


@pytest.mark.parametrize("protocol", ["openai", "responses", "anthropic"])
def test_candidates_and_judges_are_sent_the_image_in_the_sdks_form(lab, provider, protocol):
    from anthropic.types import ImageBlockParam
    from openai.types.chat import ChatCompletionContentPartImageParam
    from openai.types.responses import ResponseInputImageParam

    provider.models["eye"] = looking
    lab.add_endpoint("p", provider.url, protocol=protocol, price=0)
    run = lab.run(colours(lab, "red", "blue"), ["eye@p"], graders=[ek.Exact(), ek.Judge("eye@p", "It is right.")])
    assert run.results["passed"].tolist() == [True] * 4
    assert sorted(map(sent_images, provider.seen)) == sorted([[picture("red")], [picture("blue")]] * 2)
    body = provider.seen[0].body
    part = (body.get("messages") or body["input"])[0]["content"][0]
    form = {"openai": ChatCompletionContentPartImageParam, "responses": ResponseInputImageParam}
    assert TypeAdapter(form.get(protocol, ImageBlockParam)).validate_python(part) == part


def test_images_in_messages_and_from_functions_are_sent(served, provider):
    provider.models["eye"] = looking
    part = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + base64.b64encode(picture()).decode()}}
    chat = [{"role": "user", "content": [{"type": "text", "text": "Which?"}, part]}]
    cases = [{"input": chat, "expected": "red"}, {"input": "Which?", "images": picture("blue"), "expected": "blue"}]

    def asks(case, gateway):
        return gateway.ask("eye@free", case.input, images=case.images)

    def chats(case, gateway):
        return gateway.chat("eye@free", case.input_messages)["content"]

    def measures(case):
        return "red" if case.input_images[0].open().getpixel((0, 0))[0] else "blue"

    run = served.run(served.add_dataset("d", cases), ["eye@free", asks, chats, measures], graders=ek.Exact(), budget=1)
    assert run.results["passed"].tolist() == [True] * 8


def test_cost_is_bounded_by_pixels_and_not_by_bytes(served, provider):
    provider.models["eye"] = looking
    candidate, judge = ek.Candidate("eye@paid", max_tokens=5), ek.Judge("eye@paid", "It is right.", max_tokens=5)

    def worst(image, graders=None):
        dataset = served.add_dataset("d", [{"input": "?", "images": image, "expected": "x"}])
        return served.estimate(dataset, [candidate], graders=graders or ek.Exact()).worst_case

    heavy, wide = noise(600), picture(size=(4000, 3000))
    assert len(heavy) > 1e6 > len(wide)
    assert worst(wide) > 143 * 108 / 1e6 > 0.005 > worst(heavy)  # a patch of 28 pixels is a token
    assert worst(heavy, judge) > 2 * worst(heavy)
    assert served.run("d", [candidate], graders=ek.Exact(), budget=0.005).status == "completed"


def test_a_reply_is_reused_for_the_same_image_only(served, provider):
    provider.models["eye"] = looking
    cases = [
        {"id": n, "input": "?", "images": noise(400, seed=n // 5), "expected": "x", "grader": "exact"} for n in range(6)
    ]
    first = served.run(served.add_dataset("d", cases[:5]), [ek.Workflow([ek.Step("look", "eye@free")])])
    cases[0]["images"] = cases[5]["images"]
    served.run(served.add_dataset("d", cases[:5]), [ek.Workflow([ek.Step("look", "eye@free")])], reuse=first)
    assert len(provider.seen) == 6
    assert all(len(json.dumps(prompt)) < 300 for prompt in first.missions["prompt"])


def test_halves_and_productions_keep_their_images(served, provider):
    provider.models["eye"] = looking
    cases = [{"input": "Which?", "images": picture(size=(9 + n, 9)), "expected": "other"} for n in range(80)]
    _, test = served.add_dataset("all", cases).split()
    assert 30 <= len(test) < 60
    run = served.run(test, [ek.Candidate(lambda case: "no", name="blind"), "eye@free"], graders=ek.Exact())
    served.promote(run.compare("blind"), "eye@free", to="looker")
    assert served.get_production("looker")("Which?", images=[picture("blue")]) == "blue"


@pytest.mark.parametrize(
    "blind",
    [
        lambda seen: Says(
            VERDICT,
            input_tokens=len(str(seen.prompt if isinstance(seen.prompt, str) else seen.prompt[-1]["text"]).split()),
        ),
        lambda seen: error(500, "image input is not supported - hint: you may need to provide the mmproj"),
    ],
    ids=["silently", "as llama-server"],
)
def test_a_model_that_cannot_see_gives_no_score(served, provider, blind):
    provider.models |= {"blind": blind, "eye": looking}
    dataset = colours(served, "red", "blue")
    run = served.run(dataset, ["blind@free"], graders=ek.Exact())
    assert run.results["score"].isna().all()
    assert "image" in run.results["reason"].max()
    judged = served.run(dataset, ["eye@free"], graders=ek.Judge("blind@free", "It is right."))
    assert judged.results["score"].isna().all()
    assert "image" in judged.stop_reason


@pytest.mark.slow
def test_a_local_vision_model_answers_by_the_image(lab):
    model = "HuggingFaceTB/SmolVLM-256M-Instruct@local"
    question = "What colour is this image? Answer in one word."
    cases = [{"input": question, "images": picture(name), "expected": name} for name in ("red", "blue")]
    cases.append({"input": "What is the capital of France?", "expected": "paris"})
    # One tile for each image, in place of 17.
    candidate = ek.Candidate(model, max_tokens=10, params={"chat_template_kwargs": {"do_image_splitting": False}})
    run = lab.run(lab.add_dataset("d", cases), [candidate], graders=ek.Contains())
    for output, case in zip(run.outputs["output"], cases, strict=True):
        assert case["expected"] in output.lower()


def test_a_checker_sees_the_images_of_a_gold_set_or_is_refused(served, provider, tmp_path):
    provider.models["eye"] = looking
    sample = served.run(colours(served, "red", "blue"), ["eye@free"], graders=ek.Exact()).sample_for_labels(2)
    for item, label in zip(sample.items["id"], ["pass", "fail"], strict=True):
        sample.label(item, label=label)
    judge = ek.Judge("eye@free", "It is right.")
    served.meta_evaluate(served.add_gold("seen", sample), judge)
    assert [len(sent_images(seen)) for seen in provider.seen] == [1] * 4
    record = ek.Lab(tmp_path / "other").add_dataset("a", [{"input": "?", "image": noise(8)}]).cases["images"][0][0]
    served.add_gold("hashes", [{"input": "?", "output": "red", "images": [dict(record)], "label": "pass"}])
    with pytest.raises(ek.InputError, match="no checker could see them"):
        served.meta_evaluate("hashes", judge)


def test_a_gold_set_keeps_its_images_until_it_is_deleted(served, provider, tmp_path):
    def kept():
        return served._store.tuples("SELECT count(*) FROM files")[0][0]

    provider.models["eye"] = looking
    sample = served.run(colours(served, "red"), ["eye@free"], graders=ek.Exact()).sample_for_labels(1)
    sample.label(sample.items["id"][0], label="pass")
    served.add_gold("red", sample)
    served.delete_dataset("colours", confirm="delete")
    (file := tmp_path / "a.png").write_bytes(picture("blue"))
    (table := tmp_path / "gold.csv").write_text("input,output,image,label\n?,blue,a.png,pass\n")
    served.add_gold("blue", ek.Lab(tmp_path / "other").add_gold("blue", table))
    file.unlink()
    with pytest.raises(ek.InputError, match="In the item '1', there is no image at"):
        served.add_gold("lost", table)
    for name, left in (("red", 1), ("blue", 0)):
        served.meta_evaluate(name, ek.Judge("eye@free", "It is right."))
        assert sent_images(provider.seen[-1]) == [picture(name)]
        served.delete_gold(name, confirm="delete")
        assert kept() == left


def test_a_path_in_an_image_url_part_is_named(lab):
    part = {"type": "image_url", "image_url": {"url": "red.png"}}
    with pytest.raises(ek.InputError, match=r"red\.png.*must be a data: URL; put a file's path in an 'images' column"):
        lab.add_dataset("paths", [{"input": [{"role": "user", "content": [part]}]}])


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
def test_an_sdks_image_is_passed_on_and_bounded_by_its_pixels(lab, provider, protocol):
    from openai import OpenAI

    def app(case, gateway):
        content = [{"type": "image_url", "image_url": {"url": case.images[0].url}}]
        with OpenAI(base_url=gateway.url, api_key=gateway.key) as client:
            reply = client.chat.completions.create(
                model="eye@p", max_tokens=5, messages=[{"role": "user", "content": content}]
            )
        return reply.choices[0].message.content

    provider.models["eye"] = looking
    lab.add_endpoint("p", provider.url, protocol=protocol, price=ek.Price(1, 2))
    for image, sent in ((picture(size=(4000, 3000)), []), (noise(600), [[noise(600)]])):
        dataset = lab.add_dataset("d", [{"input": "?", "images": image, "expected": "other"}])
        run = lab.run(dataset, [app], graders=ek.Exact(), budget=0.01)
        assert list(map(sent_images, provider.seen)) == sent
    assert run.results["passed"].tolist() == [True]
