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
_LONGEST_PASSAGE = 8000  # Characters: about twice the longest paragraph of SQuAD's development set.


def context_as_evidence(context: str) -> tuple[str, ...]:
    """Return a SQuAD context as its questions' evidence, unless it is a whole document, such as a contract."""
    return (context,) if len(context) <= _LONGEST_PASSAGE else ()


def _document(passages: Iterable[tuple[str, str]]) -> str:
    blocks = []
    for title, text in passages:
        if text.strip():
            blocks += [f"# {' '.join(title.split())}", text] if title.strip() else [text]
    if not blocks:
        raise UserError("the document is empty: no passage has text.")
    return "\n\n".join(blocks)


def _as_columns(name: str) -> BeforeValidator:
    """Turn the published `[title, value]` pairs into Hugging Face's parallel lists, `title` and `name`."""

    def convert(pairs: Any) -> Any:
        pairs = unpack(pairs)
        if not isinstance(pairs, list):
            return pairs
        if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            raise ValueError(f"must be a list of [title, {name}] pairs.")
        return {"title": [pair[0] for pair in pairs], name: [pair[1] for pair in pairs]}

    return BeforeValidator(convert)


class _SupportingFacts(Lenient):
    title: Items[Shown] = []  # noqa: RUF012
    sent_id: Items[int] = []  # noqa: RUF012


class _Paragraphs(Lenient):
    title: Items[Shown]
    sentences: Items[Items[Shown]]


class HotpotQA(Layout):
    NAME = "HotpotQA"

    id: Label = first_of("id", "_id", default="")
    question: Text
    answer: Answers
    type: Hint = ""
    context: Annotated[_Paragraphs, _as_columns("sentences")]
    supporting_facts: Annotated[_SupportingFacts, _as_columns("sent_id")] | None = None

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
            evidence=self._supporting_sentences(),
        )

    def _supporting_sentences(self) -> tuple[str, ...]:
        facts = self.supporting_facts or _SupportingFacts()
        paragraphs = dict(zip(self.context.title, self.context.sentences, strict=True))
        sentences = []
        for title, index in zip(facts.title, facts.sent_id, strict=False):
            # The published files name a few sentences that their paragraphs lack.
            sentences += paragraphs.get(title, [])[index : index + 1]
        return tuple(filter(None, map(str.strip, sentences)))


class _Passage(Lenient):
    title: Shown = ""
    paragraph_text: Shown
    is_supporting: bool = False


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
        evidence = tuple(passage.paragraph_text.strip() for passage in self.paragraphs if passage.is_supporting)
        return TaskFields(
            self.question.strip(), answers, document, id=self.id, source="musique", rubric="open", evidence=evidence
        )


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
        document = _document([(self.title, self.context)])
        evidence = context_as_evidence(self.context.strip())
        return TaskFields(question, answers, document, id=self.id, rubric="open", evidence=evidence)
