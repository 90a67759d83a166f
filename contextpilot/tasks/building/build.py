"""`contextpilot data build`: hides each question's evidence in a long document."""

import logging
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, islice, product
from pathlib import Path

from contextpilot.errors import UserError
from contextpilot.tasks import limits
from contextpilot.tasks.building.distractors import Distractors
from contextpilot.tasks.building.passages import LeftOut, Question, paragraphs_of, question_of
from contextpilot.tasks.evidence import can_be_joined, join_answers, join_questions
from contextpilot.tasks.extract import documents
from contextpilot.tasks.layouts.registry import Columns
from contextpilot.tasks.output import check_output, earlier_first_row, refuse_sibling_shard, write_tasks
from contextpilot.tasks.parsing import parse_rows
from contextpilot.tasks.task import Task

logger = logging.getLogger(__name__)

# Leaves ten characters to a token within the limit of a document.
MOST_TOKENS = limits.DOCUMENT_CHARS // 10
_JOINED_ANSWERS = 64


@dataclass(frozen=True)
class BuildOptions:
    tokens: int
    tasks: int | None = None
    joined: int = 1
    seed: int = 0
    distractors: Sequence[Path] = ()
    allow_shorter: bool = False
    columns: Columns | None = None


def build(source: Path, out: Path, options: BuildOptions, count_tokens: Callable[[str], int]) -> int:
    """Write the tasks to `out`, one document in memory at a time, and return how many there are."""
    check_output(out, source, *options.distractors)
    # Two built files are what a shell makes of `build built/*.parquet`.
    is_earlier_output = earlier_first_row(out, "build") is not None and earlier_first_row(source, "build") is None
    if not is_earlier_output:
        refuse_sibling_shard(source, out, "build")
    builder = _Builder(options, count_tokens)
    builder.read(source)
    tasks = islice(builder.tasks(), options.tasks)
    first = next(tasks, None)
    if first is None:
        raise UserError(" ".join([f"{source} gives no task.", *builder.describe_left_out()]))
    count = write_tasks(chain([first], tasks), out, "build", replace=is_earlier_output)
    for line in builder.describe_left_out():
        logger.warning("%s", line)
    if options.tasks and count < options.tasks:
        logger.warning("%s has questions for only %d of the %d tasks.", source, count, options.tasks)
    return count


class _Builder:
    def __init__(self, options: BuildOptions, count_tokens: Callable[[str], int]) -> None:
        self._options = options
        self._distractors = Distractors(count_tokens, allow_shorter=options.allow_shorter)
        self._questions: dict[str, Question] = {}
        self._left_out = Counter[str]()
        # Neighbouring rows often share a document.
        self._paragraphs_of = lru_cache(maxsize=2)(paragraphs_of)
        self._fits = lru_cache(maxsize=2)(lambda text: count_tokens(f"{text}\n\n") < options.tokens // options.joined)

    def read(self, source: Path) -> None:
        """Gather the questions of `source`, and its passages and the distractor files' as pools."""
        self._distractors.add_pool()
        for row in parse_rows(source, columns=self._options.columns, by_article=True):
            document = row.content.text()
            paragraphs = self._paragraphs_of(document)
            self._distractors.add(paragraphs)
            try:
                if self._options.joined > 1 and not can_be_joined(row.task):
                    raise LeftOut("options, line breaks or a semicolon in the answer keep them from being joined")
                self._questions[row.task.id] = question_of(row.task, document, paragraphs, self._fits)
            except LeftOut as reason:
                self._left_out[str(reason)] += 1
        self._distractors.add_pool()
        for document in chain.from_iterable(map(_documents_in, self._options.distractors)):
            self._distractors.add(self._paragraphs_of(document))

    def tasks(self) -> Iterator[tuple[Task, str]]:
        """Yield tasks with their documents. A seed gives the same questions in the same order at every length."""
        tokens, joined, chance = self._options.tokens, self._options.joined, random.Random(self._options.seed)
        questions = chance.sample(list(self._questions.values()), len(self._questions))
        for start in range(0, len(questions) - joined + 1, joined):
            group = questions[start : start + joined]
            needed = list(dict.fromkeys(passage for question in group for passage in question.passages))
            used = {text for question in group for text in question.paragraphs}
            try:
                document = self._distractors.document(needed, used, tokens, chance)
            except LeftOut as reason:
                self._left_out[str(reason)] += joined
                continue
            yield _task_of(group, tokens), document
        if len(questions) % joined:
            self._left_out[f"they do not fill a group of {joined}"] += len(questions) % joined

    def describe_left_out(self) -> list[str]:
        return [f"Questions left out, since {reason}: {count}." for reason, count in self._left_out.most_common()]


def _task_of(group: Sequence[Question], tokens: int) -> Task:
    tasks = [question.task for question in group]
    task = replace(
        tasks[0],
        # With the length in the id, files of several lengths can be evaluated together.
        id=f"{'+'.join(task.id for task in tasks)}@{tokens}",
        evidence=tuple(dict.fromkeys(passage for question in group for passage in question.evidence)),
    )
    if len(tasks) == 1:
        return task
    choices = [[answer for answer in task.answers if ";" not in answer] for task in tasks]
    answer, *others = map(join_answers, islice(product(*choices), _JOINED_ANSWERS))
    question = join_questions([task.question for task in tasks])
    return replace(task, question=question, answer=answer, other_answers=tuple(others), category="", rubric="open")


def _documents_in(path: Path) -> Iterator[str]:
    if path.suffix.lower() in documents.SUFFIXES:
        yield documents.read_document(path)
    else:
        yield from (row.content.text() for row in parse_rows(path, by_article=True))
