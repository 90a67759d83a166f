"""The SQuAD layout, as tasks on one document: the whole file's text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from contextpilot.errors import UserError
from contextpilot.tasks.layouts.base import Lenient
from contextpilot.tasks.layouts.values import Shown
from contextpilot.tasks.writer import task_row

UNANSWERABLE = "unanswerable"


class _Answer(Lenient):
    text: Shown


class _Question(Lenient):
    id: Shown = ""
    question: Shown
    answers: list[_Answer]
    is_impossible: bool = False

    @property
    def unanswerable(self) -> bool:
        return self.is_impossible or not self.answers


class _Paragraph(Lenient):
    context: Shown
    qas: list[_Question]


class _Article(Lenient):
    title: Shown = ""
    paragraphs: list[_Paragraph]


class _Squad(Lenient):
    data: list[_Article]


def is_squad(row: Any) -> bool:
    articles = row.get("data") if isinstance(row, dict) else None
    return isinstance(articles, list) and any(isinstance(each, dict) and "paragraphs" in each for each in articles)


def squad_rows(content: dict[str, Any], path: Path) -> Iterator[dict[str, Any]]:
    """Yield a row in verl's layout for each question."""
    try:
        articles = _Squad.parse(content).data
    except UserError as error:
        raise UserError(f"{path} breaks the SQuAD layout: {error}") from error
    paragraphs = [paragraph for article in articles for paragraph in article.paragraphs]
    questions = [question for paragraph in paragraphs for question in paragraph.qas]
    if not questions:
        raise UserError(f"{path} has no questions.")
    if not any(paragraph.context.strip() for paragraph in paragraphs):
        raise UserError(f"{path}: the document is empty, since every `context` is.")
    document = "\n\n".join(block for article in articles for block in _blocks(article))
    # Every question gets the instruction, or it would give the unanswerable ones away.
    may_abstain = any(question.unanswerable for question in questions)
    instruction = f'\n\nIf the document does not say, answer "{UNANSWERABLE}".' if may_abstain else ""
    for question in questions:
        row = task_row(
            task_id=question.id,
            question=question.question + instruction if question.question.strip() else "",
            answer=UNANSWERABLE if question.unanswerable else question.answers[0].text,
            source=path.stem,
            document=document,
        )
        row["extra_info"]["rubric"] = "open"  # An answer such as "B" is a span of the text, not a choice.
        yield row


def _blocks(article: _Article) -> Iterator[str]:
    if article.title.strip():
        yield f"# {' '.join(article.title.split())}"
    for paragraph in article.paragraphs:
        yield paragraph.context
