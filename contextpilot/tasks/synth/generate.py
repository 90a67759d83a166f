"""Seeded tasks: a few facts hidden in a long document of filler."""

import functools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

from contextpilot.errors import UserError
from contextpilot.settings import SynthSettings
from contextpilot.tasks.synth import language
from contextpilot.tasks.synth.language import KEEPSAKE, LINKS, NAMES, PASSWORD, THINGS, Fact, SynthQuestion
from contextpilot.tasks.writer import first_row_of_ours, task_row, write_rows

_TASKS_PER_DOCUMENT = 8
_WORDS_PER_SENTENCE = 5
_SENTENCES_PER_PARAGRAPH = 12
_FEWEST_SENTENCES = 64


@dataclass(frozen=True)
class _Puzzle:
    kind: str
    question: SynthQuestion
    facts: Sequence[Fact]
    """In the order of the document."""
    answer: str


def write_synthetic_tasks(folder: Path, settings: SynthSettings, cleanup_tokens: int) -> dict[Path, int]:
    """Write train.parquet and val.parquet, and return the number of tasks in each."""
    # A word is at least one token, so a document is at least `document_scale` times the cleanup threshold.
    sentences = round(settings.document_scale * cleanup_tokens / _WORDS_PER_SENTENCE)
    if sentences < _FEWEST_SENTENCES:
        raise UserError(
            f"A document needs {_FEWEST_SENTENCES * _WORDS_PER_SENTENCE} words to hide its facts in: "
            "raise contextpilot.synth.document_scale or contextpilot.limits.cleanup_tokens."
        )
    written = {}
    for split, tasks in (("train", settings.train_tasks), ("val", settings.val_tasks)):
        path = folder / f"{split}.parquet"
        rows = islice(_Split(split, settings).rows(sentences), tasks)
        written[path] = write_rows(rows, path, is_earlier_output=_is_generated)
    return written


def _is_generated(path: Path) -> bool:
    extra_info = (first_row_of_ours(path) or {}).get("extra_info") or {}
    return list(extra_info) == ["instance_id"] and str(extra_info["instance_id"]).startswith("synth-")


class _Split:
    def __init__(self, name: str, settings: SynthSettings) -> None:
        self._name = name
        self._settings = settings
        self._random = random.Random(f"{settings.seed} {name}")
        self._people: set[str] = set()

    def rows(self, sentences: int) -> Iterator[dict[str, Any]]:
        kinds, numbers = cycle(self._settings.kinds), count()
        while True:
            self._people.clear()
            puzzles = [self._puzzle(kind) for kind in islice(kinds, _TASKS_PER_DOCUMENT)]
            document = self._document(puzzles, sentences)
            for puzzle in puzzles:
                yield task_row(
                    task_id=f"synth-{self._settings.seed}-{self._name}-{next(numbers)}",
                    question=str(puzzle.question),
                    answer=puzzle.answer,
                    source=f"synth_{puzzle.kind}",
                    document=document,
                )

    def _puzzle(self, kind: str) -> _Puzzle:
        subject = self._random.choice([name for name in NAMES if name not in self._people])
        self._people.add(subject)
        if kind == "gather":
            things = self._random.sample(self._allowed(subject, THINGS), self._random.randint(2, 3))
            facts = [Fact(subject, KEEPSAKE, thing) for thing in things]
            return _Puzzle(kind, SynthQuestion(subject, (KEEPSAKE,)), facts, language.list_answer(things))

        links = LINKS[: self._random.randint(1, 2)] if kind == "chain" else ()
        facts, holder = [], subject
        for link in links:
            person = self._random.choice([name for name in self._allowed(holder, NAMES) if name not in self._people])
            self._people.add(person)
            facts.append(Fact(holder, link, person))
            holder = person
        answer, outdated = self._random.sample(self._allowed(holder, THINGS), 2)
        if kind in ("correction", "repeat"):
            earlier = outdated if kind == "correction" else answer
            facts = [Fact(holder, PASSWORD, earlier), Fact(holder, PASSWORD, answer, corrects=True)]
        else:
            facts.append(Fact(holder, PASSWORD, answer))
            self._random.shuffle(facts)
        return _Puzzle(kind, SynthQuestion(subject, (*links, PASSWORD)), facts, answer)

    def _allowed(self, subject: str, values: tuple[str, ...]) -> list[str]:
        """Each pair of words belongs to one split whatever the seed, so validation shares no fact with training."""
        return [value for value in values if (value in _held_out(subject, values)) == (self._name == "val")]

    def _document(self, puzzles: Sequence[_Puzzle], length: int) -> str:
        placed: dict[int, Fact] = {}
        for puzzle in puzzles:
            # Each fact of a task lies in its own part of the document.
            part = length // len(puzzle.facts)
            for number, fact in enumerate(puzzle.facts):
                free = [position for position in range(number * part, (number + 1) * part) if position not in placed]
                placed[self._random.choice(free)] = fact
        sentences = [str(placed[position]) if position in placed else self._filler() for position in range(length)]
        starts = range(0, length, _SENTENCES_PER_PARAGRAPH)
        return "\n\n".join(" ".join(sentences[start : start + _SENTENCES_PER_PARAGRAPH]) for start in starts)

    def _filler(self) -> str:
        pools = (language.ADJECTIVES, language.NOUNS, language.VERBS, language.ADVERBS)
        return f"The {' '.join(map(self._random.choice, pools))}."


@functools.cache
def _held_out(subject: str, words: tuple[str, ...]) -> frozenset[str]:
    """The words kept for validation: more than the 24 names that one document can use up."""
    return frozenset(random.Random(subject).sample(words, 3 * _TASKS_PER_DOCUMENT + 1))
