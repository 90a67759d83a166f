"""Files that nest many questions in one object, SQuAD's and NovelQA's, made into a row for each question."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from contextpilot.errors import UserError
from contextpilot.tasks.layouts.base import Lenient, plain_key
from contextpilot.tasks.layouts.passages import ABSTAIN_INSTRUCTION, UNANSWERABLE, context_as_evidence
from contextpilot.tasks.layouts.values import Shown
from contextpilot.tasks.writer import task_row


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

    @property
    def other_answers(self) -> list[str]:
        texts = [] if self.unanswerable else [answer.text.strip() for answer in self.answers[1:]]
        return list(filter(None, texts))


class _Paragraph(Lenient):
    context: Shown
    qas: list[_Question]


class _Article(Lenient):
    title: Shown = ""
    paragraphs: list[_Paragraph]


class _Squad(Lenient):
    data: list[_Article]


def is_novelqa(row: Any) -> bool:
    if not isinstance(row, dict) or not all(isinstance(each, dict) for each in row.values()):
        return False
    return any({"question", "options"} <= set(map(plain_key, question)) for question in row.values())


def novelqa_rows(questions: dict[str, Any], path: Path) -> Iterator[dict[str, Any]]:
    """Yield the questions of `Data/SET/BOOK.json`, each with the path of `Books/SET/BOOK.txt`."""
    book = path.name.partition(".")[0]
    book_path = f"../../Books/{path.absolute().parent.resolve().name}/{book}.txt"
    for question_id, question in questions.items():
        yield question | {"id": f"{book}-{question_id}", "context_path": book_path}


def is_squad(row: Any) -> bool:
    articles = row.get("data") if isinstance(row, dict) else None
    return isinstance(articles, list) and any(isinstance(each, dict) and "paragraphs" in each for each in articles)


def squad_rows(content: dict[str, Any], path: Path, source: str, *, by_article: bool) -> Iterator[dict[str, Any]]:
    """Yield a row in verl's layout for each question. Its document is the whole file's text, or only its article's."""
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
    whole_text = "\n\n".join(block for article in articles for block in _blocks(article))
    # Every question gets the instruction, or it would give the unanswerable ones away.
    may_abstain = any(question.unanswerable for question in questions)
    instruction = ABSTAIN_INSTRUCTION if may_abstain else ""
    for article in articles:
        document = "\n\n".join(_blocks(article)) if by_article else whole_text
        for paragraph in article.paragraphs:
            for question in paragraph.qas:
                row = task_row(
                    task_id=question.id,
                    question=question.question + instruction if question.question.strip() else "",
                    answer=UNANSWERABLE if question.unanswerable else question.answers[0].text,
                    source=source,
                    document=document,
                )
                row["extra_info"] |= {
                    "rubric": "open",  # An answer such as "B" is a span of the text, not a choice.
                    "other_answers": question.other_answers,
                    "evidence": list(context_as_evidence(paragraph.context)),
                }
                yield row


def _blocks(article: _Article) -> Iterator[str]:
    if article.title.strip():
        yield f"# {' '.join(article.title.split())}"
    for paragraph in article.paragraphs:
        yield paragraph.context
