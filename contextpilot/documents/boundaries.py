"""The positions at which text can be cut."""

import re

from contextpilot.documents.words import MARKS

# In each pattern, a cut may fall anywhere in the group `gap`, its ends included.
PARAGRAPH_END = re.compile(r"(?P<gap>\r?\n[^\S\n]*\n\s*)")
SENTENCE_END = re.compile(r"""(?:[.!?…؟।]["'”’»)\]]*(?=\s)|[。！？]+[”’」』）]*)(?P<gap>\s*)""")
LINE_END = re.compile(r"(?P<gap>\r?\n)")
WORD_END = re.compile(r"(?P<gap>\s+)")

_JOINER = "\u200d"
# Marks, skin tones and flag tags.
_ATTACHED = re.compile(f"[{MARKS}{_JOINER}\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]")


def splits_character(text: str, position: int) -> bool:
    """Whether a cut here parts what reads as one character: a letter and its accent, a compound emoji, CR LF."""
    if not 0 < position < len(text):
        return False
    before, after = text[position - 1], text[position]
    if before == _JOINER or before + after == "\r\n" or _ATTACHED.match(after):
        return True
    if not _is_flag_half(after):
        return False
    first = position
    while first > 0 and _is_flag_half(text[first - 1]):
        first -= 1
    return (position - first) % 2 == 1


def _is_flag_half(character: str) -> bool:
    return "\U0001f1e6" <= character <= "\U0001f1ff"
