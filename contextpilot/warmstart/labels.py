"""All that the reading teacher learns from a task's labels: whether a chunk that it has read holds evidence."""

from collections.abc import Sequence
from dataclasses import dataclass

from contextpilot.tasks.evidence import find_answer


@dataclass(frozen=True)
class Finding:
    text: str
    """The part of the chunk that is evidence."""
    answer: str | None
    """Set once the question can be answered."""


class Labels:
    """The labels of one question. With no evidence, any chunk that holds the answer counts."""

    def __init__(self, question: str, answers: Sequence[str], evidence: Sequence[str], document: str) -> None:
        self._answers = answers
        self._document = document
        self._has_evidence = bool(evidence)
        self._unseen = list(evidence)
        # "Which is older, X or Y?" names its answer, so to see that word settles nothing.
        is_named = len(evidence) > 1 and find_answer(answers, question) is not None
        self._is_span = not is_named and any(find_answer(answers, passage) for passage in evidence)

    def look_at(self, chunk: str) -> Finding | None:
        if not self._has_evidence:
            answer = find_answer(self._answers, chunk)
            return Finding(chunk, answer) if answer else None
        seen = []
        for passage in list(self._unseen):
            part = self._overlap(passage, chunk)
            if self._is_span and find_answer(self._answers, passage):
                answer = find_answer(self._answers, part)
                if answer:
                    return Finding(part, answer)
            elif 2 * len(part) >= min(len(passage), len(chunk)):
                self._unseen.remove(passage)
                seen.append(part)
        if not seen:
            return None
        return Finding(" ".join(seen), None if self._unseen else self._answers[0])

    def _overlap(self, passage: str, chunk: str) -> str:
        passage_start, chunk_start = self._document.find(passage), self._document.find(chunk)
        end = min(passage_start + len(passage), chunk_start + len(chunk))
        return self._document[max(passage_start, chunk_start) : end] if passage_start >= 0 else ""
