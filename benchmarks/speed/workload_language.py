"""Made-up text and a tokenizer for it, so that a scaled workload needs no download.

A word is one token, and so is a run of JSON or template syntax. Syntax cannot shrink with the scale, and spelt out
it would swamp the scaled text.
"""

import random
from collections.abc import Iterable, Sequence
from itertools import chain, islice, product
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from contextpilot.files import read_text
from contextpilot.rendering.loading import CHATML_TEMPLATE_FILE

CONTROLS = _START, _END = "<|im_start|>", "<|im_end|>"
_CONSONANTS, _VOWELS = "bdfgkpvz", "aeiou"
_PIECES = "|".join(
    (
        r'(?<="index_id": ")[^"]+',
        r'"msg_id": [0-9]+, "msg_id\(invoking_assistant\)": [0-9]+\}\n</tool_response>',
        rf" ?(?:[{_CONSONANTS}][{_VOWELS}]){{2,3}}(?![a-z])",
        rf"(?<=[{_VOWELS}])\.",
        r"[0-9]{1,2}",
    )
)
_SPLITTER = pre_tokenizers.Sequence(
    [
        pre_tokenizers.Split(Regex(_PIECES), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ]
)
# Bytes, numbers, control tokens and syntax.
_NOT_WORDS = 768
_LAST_ID = 300
_RESULT_END = '"msg_id": {}, "msg_id(invoking_assistant)": {}}}\n</tool_response>'
_SMALLEST, _LARGEST = 1024, 131072
_SENTENCE_WORDS, _PARAGRAPH_SENTENCES = 15, 5


def make_words(vocabulary: int) -> list[str]:
    """Each takes two tokens of the vocabulary: with a space before it, and without."""
    if not _SMALLEST <= vocabulary <= _LARGEST:
        raise ValueError(f"The vocabulary must have {_SMALLEST} to {_LARGEST} tokens, not {vocabulary}.")
    syllables = ["".join(letters) for letters in product(_CONSONANTS, _VOWELS)]
    words = chain(product(syllables, repeat=2), product(syllables, repeat=3))
    return ["".join(word) for word in islice(words, (vocabulary - _NOT_WORDS) // 2)]


def make_text(words: Sequence[str], tokens: int, chance: random.Random) -> str:
    sentences = [
        " ".join(chance.choices(words, k=_SENTENCE_WORDS)) + "." for _ in range(tokens // (_SENTENCE_WORDS + 1) + 1)
    ]
    starts = range(0, len(sentences), _PARAGRAPH_SENTENCES)
    return "\n\n".join(" ".join(sentences[start : start + _PARAGRAPH_SENTENCES]) for start in starts)


def pieces_of(text: str) -> list[str]:
    return [piece for piece, _ in _SPLITTER.pre_tokenize_str(text)]


def make_tokenizer(vocabulary: int, syntax: Iterable[str] = ()) -> Any:
    """Exactly `vocabulary` tokens. `syntax` fills the free places in its order; any other text falls back to bytes."""
    from transformers import PreTrainedTokenizerFast

    pieces = chain(
        sorted(pre_tokenizers.ByteLevel.alphabet()),
        (f"{number:02}" for number in range(100)),
        (space + word for word in make_words(vocabulary) for space in ("", "Ġ")),
        syntax,
        (piece for turn in range(2, _LAST_ID, 2) for piece in pieces_of(_RESULT_END.format(turn + 1, turn))),
        (f"unused{number}" for number in range(_NOT_WORDS)),
    )
    kept = islice(dict.fromkeys(pieces), vocabulary - len(CONTROLS))
    tokenizer = Tokenizer(models.BPE({piece: number for number, piece in enumerate(kept)}, [], ignore_merges=True))
    tokenizer.pre_tokenizer = _SPLITTER
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(CONTROLS))
    template = read_text(CHATML_TEMPLATE_FILE, "the chat template")
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=_END, pad_token=_END, chat_template=template)
