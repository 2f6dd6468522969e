"""Hugging Face chat, vision and seq2seq models, run in this process in batches."""

import re
import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import Any

lazy import torch
lazy import transformers

from evalkit.core.errors import missing_extra
from evalkit.core.files import expanded
from evalkit.core.message import all_images
from evalkit.core.spec import Form, digest, to_json
from evalkit.gateway.endpoints import Model
from evalkit.gateway.exchange import Fault, Reply, Request, RequestFailed, Usage, split_reasoning
from evalkit.gateway.workers import Outcome, Workers

BATCH_SIZE = 50
_BATCH_TOKENS = 16_000  # bounds the memory that a batch of long prompts takes
_SAMPLING_PARAMS = {"top_p", "top_k", "min_p", "repetition_penalty", "no_repeat_ngram_size", "num_beams"}
_TEMPLATE_PARAM = "chat_template_kwargs"  # as vLLM and llama-server name it
_THINKING_TAGS = {  # Mistral's and gpt-oss's
    "[THINK]": "<think>",
    "[/THINK]": "</think>",
    "<|channel|>analysis<|message|>": "<think>",
    "<|end|><|start|>assistant<|channel|>final<|message|>": "</think>",
    "<|channel|>final<|message|>": "",
}
_one_at_a_time = threading.Lock()  # a batch already uses every core, and tokenizers cannot be shared


def require_local() -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        raise missing_extra("A model @local", "local", "torch transformers")


class LocalModel:
    def __init__(self, model: Model, workers: Workers) -> None:
        require_local()
        self._name, self._workers = model.name, workers

    async def send(self, request: Request, max_tokens: int) -> Reply:
        if unknown := sorted(set(request.params or ()) - _SAMPLING_PARAMS - {_TEMPLATE_PARAM}):
            known = ", ".join(sorted([*_SAMPLING_PARAMS, _TEMPLATE_PARAM]))
            raise RequestFailed(f"a local model takes no {unknown[0]!r}; its params are {known}", Fault.FATAL)
        if request.tools or request.needs_schema or any(message.get("tool_calls") for message in request.messages):
            raise RequestFailed(
                "a local model takes no tools or schema; serve it with llama-server or vLLM", Fault.FATAL
            )
        alike = self._name, digest([max_tokens, request.temperature, request.params, request.choices])
        batch = partial(_answer, self._name, max_tokens)
        answer: tuple[Reply, float] = await self._workers.batched(alike, batch, request, size=BATCH_SIZE)
        reply, seconds = answer
        reply.latency_s = seconds
        return reply

    async def close(self) -> None:
        """The model stays loaded for the next run."""


@lru_cache(maxsize=3)
def _load(name: str) -> tuple[Any, Any]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name = str(expanded(name)) if name.startswith("~") else name
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    if _has_vision(config):
        kind = transformers.AutoModelForImageTextToText
    device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    # Half precision is slow on most CPUs.
    network = kind.from_pretrained(name, dtype="auto" if device else torch.float32, trust_remote_code=False)
    side = "right" if config.is_encoder_decoder else "left"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side=side, trust_remote_code=False)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return network.to(device or "cpu").eval(), tokenizer


def _has_vision(config: Any) -> bool:
    return hasattr(config, "vision_config") and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


@lru_cache(maxsize=3)
def _processor(name: str) -> Any:
    return transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)


def _answer(name: str, max_tokens: int, requests: Sequence[Request]) -> list[Outcome]:
    """Answers requests that share their settings."""
    with _one_at_a_time:
        try:
            network, tokenizer = _load(name)
        except Exception as error:
            cause = f" ({error.__cause__!r:.200})" if error.__cause__ else ""  # transformers hides a broken download
            failure = RequestFailed(f"it could not be loaded{cause}: {error!s:.400}", Fault.FATAL)
            return [(None, failure)] * len(requests)
        outcomes: dict[int, Outcome] = {}
        prompts: dict[int, list[int]] = {}
        room = 1 if requests[0].choices else max_tokens

        def run(group: list[int], inputs: Any) -> None:
            try:
                if choices := requests[0].choices:
                    replies = _weigh(network, tokenizer, inputs.to(network.device), choices)
                else:
                    replies = _generate(network, tokenizer, inputs.to(network.device), requests[0], max_tokens)
                outcomes.update((at, (reply, None)) for at, reply in zip(group, replies, strict=True))
            except Exception as error:
                outcomes.update((at, (None, RequestFailed(f"{type(error).__name__}: {error}"))) for at in group)

        for at, request in enumerate(requests):
            try:
                if all_images(request.messages):  # one at a time, since an image's tiles already make a batch
                    run([at], _with_pixels(network, request, room))
                else:
                    prompts[at] = _encode(network, tokenizer, request, room)
            except Exception as error:
                outcomes[at] = None, error if isinstance(error, RequestFailed) else RequestFailed(str(error))
        for group in _groups(prompts):
            run(group, tokenizer.pad({"input_ids": [prompts[at] for at in group]}, return_tensors="pt"))
        return [outcomes[at] for at in range(len(requests))]


def _template_options(request: Request) -> Form:
    return {"add_generation_prompt": True, **(request.params or {}).get(_TEMPLATE_PARAM, {})}


def _in_parts(request: Request) -> list[Form]:
    """The messages as vision models' templates take them."""
    turns = []
    for message in request.messages:
        pictures = [{"type": "image", "image": image.open()} for image in message.get("images", ())]
        turns.append({"role": message["role"], "content": [*pictures, {"type": "text", "text": message["content"]}]})
    return turns


def _with_pixels(network: Any, request: Request, max_tokens: int) -> Any:
    if not _has_vision(network.config):
        raise RequestFailed("it reads text only, and was given images; use a vision model", Fault.FATAL)
    inputs = _processor(network.name_or_path).apply_chat_template(
        _in_parts(request), tokenize=True, return_dict=True, return_tensors="pt", **_template_options(request)
    )
    _check_fit(network.config, inputs["input_ids"].shape[1], max_tokens)
    return inputs.to(network.dtype)


def _encode(network: Any, tokenizer: Any, request: Request, max_tokens: int) -> list[int]:
    options, text = _template_options(request), None
    if tokenizer.chat_template:
        text = tokenizer.apply_chat_template(list(request.messages), tokenize=False, **options)
    # Some vision models' templates leave out a text that is not in parts.
    if _has_vision(network.config) and request.messages[-1]["content"].strip() not in (text or ""):
        processor = _processor(network.name_or_path)
        if processor.chat_template:
            text = processor.apply_chat_template(_in_parts(request), tokenize=False, **options)
    plain = "\n\n".join(message["content"] for message in request.messages)
    tokens: list[int] = tokenizer(text or plain, add_special_tokens=not text)["input_ids"]
    _check_fit(network.config, len(tokens), max_tokens)
    return tokens


def _check_fit(config: Any, prompt_tokens: int, max_tokens: int) -> None:
    limits = (getattr(each, "max_position_embeddings", None) for each in (config.get_text_config(), config))
    context = next(filter(None, limits), _BATCH_TOKENS // 4)
    if prompt_tokens + (0 if config.is_encoder_decoder else max_tokens) > context:
        raise ValueError(f"{prompt_tokens:,} prompt tokens and a reply of {max_tokens:,} do not fit in {context:,}")


def _groups(prompts: dict[int, list[int]]) -> Iterator[list[int]]:
    """Prompts of like length, since each is padded to the longest beside it."""
    group: list[int] = []
    for at in sorted(prompts, key=lambda at: len(prompts[at])):
        length = len(prompts[at])
        if group and (length * (len(group) + 1) > _BATCH_TOKENS or length > 2 * len(prompts[group[0]]) + 32):
            yield group
            group = []
        group.append(at)
    if group:
        yield group


def _generate(network: Any, tokenizer: Any, inputs: Any, request: Request, max_tokens: int) -> list[Reply]:
    settings: Form = {"do_sample": bool(request.temperature), "pad_token_id": tokenizer.pad_token_id}
    if request.temperature:  # transformers refuses a whole number, and would add a top_k of 50 that nobody chose
        settings |= {"temperature": float(request.temperature), "top_k": network.generation_config.top_k or 0}
    for name, value in (request.params or {}).items():
        if name != _TEMPLATE_PARAM:
            settings[name] = float(value) if name in ("top_p", "min_p", "repetition_penalty") else value
    generated = network.generate(**inputs, max_new_tokens=max_tokens, **settings)
    start = 1 if network.config.is_encoder_decoder else inputs["input_ids"].shape[1]
    ends = network.generation_config.eos_token_id
    ends = set(ends) if isinstance(ends, list) else {ends}
    replies = []
    lengths, tails = inputs["attention_mask"].sum(1).tolist(), tokenizer.batch_decode(inputs["input_ids"][:, -8:])
    for tokens, prompt_length, tail in zip(generated[:, start:].tolist(), lengths, tails, strict=True):
        end = next((at for at, token in enumerate(tokens) if token in ends), None)
        text, reasoning = _read(tokenizer, tokens[:end], tail)
        usage = Usage(prompt_length, len(tokens) if end is None else end + 1)
        replies.append(Reply(text, "length" if end is None else "stop", reasoning, usage))
    return replies


def _read(tokenizer: Any, tokens: list[int], prompt_tail: str) -> tuple[str, str | None]:
    """The answer and the reasoning. Special tokens may be all that parts them, so they are removed afterwards."""
    opened = "<think>" if prompt_tail.rstrip().endswith(("<think>", "[THINK]")) else ""
    written = opened + tokenizer.decode(tokens)
    for theirs, ours in _THINKING_TAGS.items():
        written = written.replace(theirs, ours)
    text, reasoning = split_reasoning(written)
    if reasoning is None:
        return split_reasoning(tokenizer.decode(tokens, skip_special_tokens=True))
    special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    marks = "|".join(re.escape(token) for token in special if token in written)
    return re.sub(marks, "", text).lstrip(), re.sub(marks, "", reasoning).strip() or None


def _weigh(network: Any, tokenizer: Any, inputs: Any, choices: Sequence[str]) -> list[Reply]:
    """Each choice's probability as the first token of the reply, in either case. They sum to at most 1."""
    spellings = [{space + form for form in (choice, choice.capitalize()) for space in ("", " ")} for choice in choices]
    encoded = [[tokenizer.encode(form, add_special_tokens=False) for form in forms] for forms in spellings]
    firsts = [{tokens[0] for tokens in forms if tokenizer.decode(tokens[:1]).strip()} for forms in encoded]
    if not all(firsts) or sum(map(len, firsts)) > len(set().union(*firsts)):
        raise ValueError(f"this model's first token cannot tell {', '.join(choices)} apart")
    step = network.generate(
        **inputs,
        max_new_tokens=1,
        do_sample=False,
        num_beams=1,
        output_logits=True,
        return_dict_in_generate=True,
        pad_token_id=tokenizer.pad_token_id,
    )
    return [
        Reply(to_json([row[sorted(tokens)].sum().item() for tokens in firsts]), "stop", usage=Usage(length, 1))
        for row, length in zip(
            step.logits[0].float().softmax(-1), inputs["attention_mask"].sum(1).tolist(), strict=True
        )
    ]
