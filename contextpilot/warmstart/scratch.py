"""Creates a model small enough to learn the tools in minutes on a CPU, with a tokenizer made for its tasks.

The tokenizer has one token for each word, each run of JSON syntax and the whole system message, which makes rows
several times shorter. Any other text falls back to bytes.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM
from transformers.utils.logging import disable_progress_bar

from contextpilot.agent.agent import Agent
from contextpilot.files import read_text
from contextpilot.rendering.loading import CHATML_TEMPLATE_FILE
from contextpilot.rendering.renderer import Renderer
from contextpilot.settings import Limits, Settings
from contextpilot.tasks.synth.language import NAMES, THINGS
from contextpilot.tasks.task import Task
from contextpilot.warmstart.demonstrations import demonstrate, episode_rows

_START, _END = "<|im_start|>", "<|im_end|>"
_PIECES = "|".join(
    (
        r"\Asystem\n[\s\S]*",
        r"\Aassistant\n",
        r'(?<="index_id": ")[^"]+',
        r"(?<![A-Za-z])[A-Z][a-z]+",  # Without its space, so that a name is the same token in prose and in a call.
        r" [a-z]+(?: (?=[A-Z0-9]))?",
        r"[0-9]{1,2}",
    )
)
_SPLITTER = pre_tokenizers.Sequence(
    [
        pre_tokenizers.Split(Regex(_PIECES), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ]
)
_SAMPLED_TASKS = 96
_HEAD_SIZE = 32
# The sample is first solved in bytes, which no sensible limits would hold.
_NO_LIMITS = Limits(**dict.fromkeys(Limits.model_fields, 10**7) | {"turn_tokens": 10**5, "turns": 100})


def create_model(folder: Path, tasks: Sequence[Task], agent: Agent, settings: Settings) -> Path:
    tokenizer = _fit_tokenizer(tasks[:_SAMPLED_TASKS], agent, settings)
    shape = settings.warm_start
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=shape.width,
        intermediate_size=2 * shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.width // _HEAD_SIZE,
        num_key_value_heads=shape.width // _HEAD_SIZE,
        head_dim=_HEAD_SIZE,
        max_position_embeddings=max(settings.limits.context_tokens, Limits().context_tokens),
        tie_word_embeddings=True,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(settings.rollout.seed)
    model = Qwen3ForCausalLM(config)
    _favour_copying(model)
    disable_progress_bar()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _favour_copying(model: Any) -> None:
    """Start each attention layer off by passing on the token that it attends to.

    The tasks are mostly copying. From the usual initial weights, a thousand steps do not teach it; from these, 400 do.
    """
    torch.nn.init.normal_(model.model.embed_tokens.weight, std=0.1)
    for layer in model.model.layers:
        values = torch.nn.init.orthogonal_(layer.self_attn.v_proj.weight, gain=0.5)
        layer.self_attn.o_proj.weight.data.copy_(values.T)


def _fit_tokenizer(tasks: Sequence[Task], agent: Agent, settings: Settings) -> Any:
    words = {*NAMES, *THINGS, *(f"{number:02}" for number in range(100))}
    for document in {task.document for task in tasks}:
        words |= _pieces(document.read())
    draft = Renderer(_tokenizer(words), agent.tool_schemas)
    syntax: set[str] = set()
    for tree in demonstrate(tasks, agent, draft, settings.model_copy(update={"limits": _NO_LIMITS})):
        for row in episode_rows(tree):
            text = draft.codec.decode(row.prompt + row.response)
            for message in text.replace(_START, _END).split(_END):
                syntax |= _pieces(message)
    return _tokenizer(words | syntax)


def _pieces(text: str) -> set[str]:
    return {piece for piece, _ in _SPLITTER.pre_tokenize_str(text)}


def _tokenizer(pieces: Iterable[str]) -> Any:
    vocabulary = dict.fromkeys([*sorted(pre_tokenizers.ByteLevel.alphabet()), *sorted(pieces)])
    # With no merges, a piece is one token if the vocabulary has it, and its bytes otherwise.
    tokenizer = Tokenizer(
        models.BPE({piece: number for number, piece in enumerate(vocabulary)}, [], ignore_merges=True)
    )
    tokenizer.pre_tokenizer = _SPLITTER
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([_START, _END])
    template = read_text(CHATML_TEMPLATE_FILE, "the chat template")
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=_END, pad_token=_END, chat_template=template)
