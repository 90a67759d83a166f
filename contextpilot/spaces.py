"""Where most tokenizers are sure to split a text, so that a word need be tokenized only once."""

import re
from collections.abc import Mapping
from typing import Any

# The patterns of Qwen and of Llama 3. Like GPT-2's, they never join a space to what precedes it, or look back.
_PATTERNS = [
    rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
    for digits in (r"\p{N}", r"\p{N}{1,3}")
]
# Regex engines disagree on whether U+180E is white space.
split_at_spaces = re.compile(r" (?<=[^\s\u180e] )").split
"""Each word but the first lacks the space before it."""


def splits_at_spaces(spec: Mapping[str, Any]) -> bool:
    """Whether the tokenizer of this tokenizer.json is sure to give a text the tokens of its words, joined."""
    if spec["normalizer"] not in (None, {"type": "NFC"}) or not spec["pre_tokenizer"] or spec["model"].get("dropout"):
        return False
    splits = False
    steps = spec["pre_tokenizer"].get("pretokenizers", [spec["pre_tokenizer"]])
    for step in steps:
        match step:
            case {"type": "ByteLevel", "add_prefix_space": False}:
                return step is steps[-1] and (splits or step["use_regex"])
            case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"} if pattern in _PATTERNS:
                splits = True
            case {"type": "Digits"}:
                pass
            case _:
                return False
    return False
