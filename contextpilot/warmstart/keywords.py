"""The reading teacher's searches. They are made of the question's words and of names that it has read."""

import re
from collections.abc import Iterable, Iterator

_EDGES = re.compile(r"^\W+|(?:['’]s)?\W*$")
_NAME = re.compile(r"(?<![.!?] )(?<!^)\b[A-ZÀ-Þ][\w-]+(?: [A-ZÀ-Þ][\w-]+)*")
# A longer list would gain little, since BM25 gives common words next to no weight.
_STOP_WORDS = re.compile(
    "a|an|the|of|in|on|at|to|for|by|with|from|as|and|or|that|this|it|its|is|are|was|were|be|been|do|does|did|has|have"
    "|had|what|which|who|whom|whose|when|where|why|how|many|much",
    re.IGNORECASE,
)
_MOST_WORDS = 12
_NARROW_WORDS = 3


def content_words(text: str) -> list[str]:
    words = [_EDGES.sub("", word) for word in re.split(r"[\s,，、]+", text)]
    distinct = list(dict.fromkeys(filter(None, words)))
    return [word for word in distinct if not _STOP_WORDS.fullmatch(word)] or distinct


def searches(question: str, notes: Iterable[str]) -> Iterator[str]:
    """Yield the keywords to try in turn: names from the notes, all of the question's words, then a few of them."""
    words = content_words(question)
    names = [name for note in notes for name in _NAME.findall(note) if name not in question]
    candidates = [
        list(dict.fromkeys(names)),
        words,
        [word for word in words if not word.islower()],
        sorted(words, key=len, reverse=True)[:_NARROW_WORDS],
    ]
    yield from (", ".join(keywords[:_MOST_WORDS]) for keywords in candidates if keywords)
