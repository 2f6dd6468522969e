"""`@local`, with tiny models whose weights are set here so that their words are known."""

from itertools import pairwise

import pytest
lazy import tokenizers
lazy import torch
lazy import transformers

import evalkit as ek

pytestmark = pytest.mark.slow

SPECIAL = ["<eos>", "<go>", "<think>", "</think>", "[THINK]", "[/THINK]", "<|channel>", "<channel|>"]
WORDS = [*SPECIAL, "hm", "rain", "thought", *(f"w{n}" for n in range(245))]
SIZES = {"hidden_size": 256, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
TEXT = SIZES | {"vocab_size": 256, "num_key_value_heads": 1, "head_dim": 8, "eos_token_id": 0, "pad_token_id": 0}
TEMPLATE = "{{ messages[-1].content }} <go>{% if enable_thinking is false %} <think> </think>{% endif %}"


def saved(network, folder, template=TEMPLATE):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(WORDS)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    words.decoder = tokenizers.decoders.Fuse()
    words.add_special_tokens(SPECIAL)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<eos>", chat_template=template)
    tokenizer.save_pretrained(folder)
    network.save_pretrained(folder)
    return f"{folder}@local"


def reciting(script):
    """A model that follows each word of the script with the next. After any other, all plain words are near alike."""
    network = transformers.LlamaForCausalLM(transformers.LlamaConfig(**TEXT, tie_word_embeddings=False))
    with torch.no_grad():
        for weights in network.model.layers.parameters():
            weights.zero_()
        network.model.embed_tokens.weight.copy_(torch.eye(256))
        network.lm_head.weight.copy_(torch.linspace(0, 0.001, 256)[:, None].expand(256, 256))
        network.lm_head.weight[: WORDS.index("w0")] = -5
        for word, following in pairwise(script.split()):
            network.lm_head.weight[WORDS.index(following), WORDS.index(word)] = 5
    return network


@pytest.fixture
def answer(lab):
    def run(model, text="w1", **settings):
        cases = lab.add_dataset("cases", [{"input": text}])
        run = lab.run(cases, ek.Candidate(model, **settings), graders=ek.Regex("."))
        return run.outputs.iloc[0].to_dict() | run.results.iloc[0].to_dict()

    return run


@pytest.mark.parametrize("thinking", ["<think> hm </think>", "[THINK] hm [/THINK]", "<|channel> thought hm <channel|>"])
def test_reasoning_between_special_tokens_is_not_graded(answer, tmp_path, thinking):
    reply = answer(saved(reciting(f"<go> {thinking} rain <eos>"), tmp_path / "model"))
    assert (reply["output"], reply["reasoning"]) == ("rain", "hm")


def test_reasoning_that_the_template_opened_is_no_answer_even_if_it_is_cut_off(answer, tmp_path):
    model = saved(reciting("<think> hm </think> rain <eos>"), tmp_path / "model", TEMPLATE + " <think>")
    assert (answer(model)["output"], answer(model, max_tokens=1)["output"]) == ("rain", "")


def test_thinking_can_be_switched_off(answer, tmp_path):
    model = saved(reciting("<go> <think> hm </think> rain <eos>"), tmp_path / "model")
    assert answer(model, max_tokens=2)["reasoning"] == "hm"
    assert answer(model, max_tokens=2, params={"chat_template_kwargs": {"enable_thinking": False}})["output"] == "rain"


@pytest.mark.parametrize(("temperature", "params"), [(1.0, None), (2, {"top_p": 1}), (1, {"top_k": 50})])
def test_sampling_takes_whole_numbers_and_has_no_top_k_unless_given(answer, tmp_path, temperature, params):
    reply = answer(saved(reciting(""), tmp_path / "model"), temperature=temperature, params=params, max_tokens=150)
    different = len(set(reply["output"].split("w")[1:]))
    assert 20 < different <= 50 if "top_k" in (params or {}) else different > 50


def test_a_nested_config_gives_the_context_length(answer, tmp_path):
    config = transformers.Gemma3Config(
        text_config=TEXT | {"hidden_size": 8, "max_position_embeddings": 4200},
        vision_config=SIZES | {"hidden_size": 8, "image_size": 8, "patch_size": 4},
        mm_tokens_per_image=4,
    )
    model = saved(transformers.Gemma3ForConditionalGeneration(config), tmp_path / "model")
    assert answer(model, "w1 " * 4100, max_tokens=1)["status"] != "request_error"
    assert "do not fit in 4,200" in answer(model, "w1 " * 4300, max_tokens=1)["reason"]
