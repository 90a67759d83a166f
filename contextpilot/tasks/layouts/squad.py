"""The SQuAD layout, as tasks on one document: the whole file's text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from contextpilot.errors import UserError
from contextpilot.tasks.writer import task_row

UNANSWERABLE = "unanswerable"


class _Answer(BaseModel, coerce_numbers_to_str=True):
    text: str


class _Question(BaseModel, coerce_numbers_to_str=True):
    id: str = ""
    question: str
    answers: list[_Answer]
    is_impossible: bool = False

    @property
    def unanswerable(self) -> bool:
        return self.is_impossible or not self.answers


class _Paragraph(BaseModel):
    context: str
    qas: list[_Question]


class _Article(BaseModel):
    title: str = ""
    paragraphs: list[_Paragraph]


class _Squad(BaseModel):
    data: list[_Article]


def is_squad(row: Any) -> bool:
    articles = row.get("data") if isinstance(row, dict) else None
    return isinstance(articles, list) and any(isinstance(each, dict) and "paragraphs" in each for each in articles)


def squad_rows(content: dict[str, Any], path: Path) -> Iterator[dict[str, Any]]:
    articles = _validate(content, path).data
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


def _validate(content: dict[str, Any], path: Path) -> _Squad:
    try:
        return _Squad.model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
        place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"]).lstrip(".")
        cause = "Input should be an object" if fault["type"] == "model_type" else fault["msg"]
        raise UserError(f"{path} breaks the SQuAD layout at {place}: {cause}.") from error


def _blocks(article: _Article) -> Iterator[str]:
    if title := " ".join(article.title.split()):
        yield f"# {title}"
    for paragraph in article.paragraphs:
        yield paragraph.context
