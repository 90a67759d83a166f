"""Passage QA data sets. A task's document is its own row's passages, each under its title."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator

from contextpilot.errors import UserError
from contextpilot.tasks.layouts.base import Layout, Lenient, TaskFields, first_of
from contextpilot.tasks.layouts.values import Answers, Hint, Items, Label, Shown, Text, unpack

UNANSWERABLE = "unanswerable"
ABSTAIN_INSTRUCTION = f'\n\nIf the document does not say, answer "{UNANSWERABLE}".'
_DOCUMENT_KEYS = {"document", "documentcontent", "documentpath"}
_NESTED = re.compile(r"""\s*(\[\[|\{\s*["'])""")


def _document(passages: Iterable[tuple[str, str]]) -> str:
    blocks = []
    for title, text in passages:
        if text.strip():
            blocks += [f"# {' '.join(title.split())}", text] if title.strip() else [text]
    if not blocks:
        raise UserError("the document is empty: no passage has text.")
    return "\n\n".join(blocks)


def _as_columns(context: Any) -> Any:
    """Turn the published `[title, sentences]` pairs into Hugging Face's parallel lists."""
    context = unpack(context)
    if not isinstance(context, list):
        return context
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in context):
        raise ValueError("must be a list of [title, sentences] pairs.")
    return {"title": [pair[0] for pair in context], "sentences": [pair[1] for pair in context]}


class _Paragraphs(Lenient):
    title: Items[Shown]
    sentences: Items[Items[Shown]]


class HotpotQA(Layout):
    NAME = "HotpotQA"

    id: Label = first_of("id", "_id", default="")
    question: Text
    answer: Answers
    type: Hint = ""
    context: Annotated[_Paragraphs, BeforeValidator(_as_columns)]

    @classmethod
    def fits(cls, row: dict[str, Any]) -> bool:
        context = None if row.keys() & _DOCUMENT_KEYS else row.get("context")
        if isinstance(context, str):
            return "supportingfacts" in row and bool(_NESTED.match(context))
        return isinstance(context, dict) or (isinstance(context, list) and "supportingfacts" in row)

    def fields(self) -> TaskFields:
        titles, sentences = self.context.title, self.context.sentences
        if len(titles) != len(sentences):
            raise UserError(f"`context` has {len(titles)} titles for {len(sentences)} paragraphs.")
        # As published, each sentence but the first starts with a space. Some copies have stripped it.
        texts = [" ".join(map(str.strip, paragraph)).strip() for paragraph in sentences]
        document = _document(zip(titles, texts, strict=True))
        return TaskFields(
            self.question.strip(),
            self.answer,
            document,
            id=self.id,
            source="hotpotqa",
            category=self.type,
            rubric="open",
        )


class _Passage(Lenient):
    title: Shown = ""
    paragraph_text: Shown


class MuSiQue(Layout):
    NAME = "MuSiQue"

    id: Label = ""
    question: Text
    answer: Answers
    answer_aliases: Items[Shown] = []  # noqa: RUF012
    answerable: bool = True
    paragraphs: Items[_Passage]

    @classmethod
    def fits(cls, row: dict[str, Any]) -> bool:
        return "paragraphs" in row and not row.keys() & {*_DOCUMENT_KEYS, "context"}

    def fields(self) -> TaskFields:
        if not self.answerable:
            raise UserError("its paragraphs lack the answer (`answerable` is false). Use the MuSiQue-Ans files.")
        answers = (*self.answer, *filter(None, map(str.strip, self.answer_aliases)))
        document = _document((passage.title, passage.paragraph_text) for passage in self.paragraphs)
        return TaskFields(self.question.strip(), answers, document, id=self.id, source="musique", rubric="open")


class _Spans(Lenient):
    text: Items[Text]


class SquadRow(Layout):
    """SQuAD as Hugging Face has it: a row for each question, with its paragraph."""

    NAME = "SQuAD row"
    TELLING: ClassVar = [{"context", "answers"}]

    id: Label = ""
    title: Shown = ""
    question: Text
    context: Text
    answers: _Spans
    may_abstain: bool = False
    """Set on every row of a file that has an unanswerable question, or the instruction would give those away."""

    @classmethod
    def fits(cls, row: dict[str, Any]) -> bool:
        answers = row.get("answers")
        has_spans = isinstance(answers, dict) or (isinstance(answers, str) and answers.lstrip().startswith("{"))
        return super().fits(row) and has_spans and not row.keys() & {"answer", "groundtruth"}

    def fields(self) -> TaskFields:
        question = self.question.strip() + (ABSTAIN_INSTRUCTION if self.may_abstain else "")
        answers = tuple(text.strip() for text in self.answers.text) or (UNANSWERABLE,)
        return TaskFields(question, answers, _document([(self.title, self.context)]), id=self.id, rubric="open")
