"""The benchmarks whose answers are free text, and whose document is put together from parts."""

import random
import re
from typing import ClassVar

from contextpilot.errors import UserError
from contextpilot.tasks.layouts.base import Layout, Lenient, TaskFields, first_of
from contextpilot.tasks.layouts.values import Answers, Items, Label, Shown, Text

_RUBRICS = {"temporal-reasoning": "temporal", "knowledge-update": "update", "single-session-preference": "preference"}
_SHUFFLE_SEED = 42
_BASE64 = re.compile(r"[A-Za-z0-9+/]{60,}={0,2}")


class _ChatTurn(Lenient):
    role: Text
    content: Shown


class LongMemEval(Layout):
    """Shows only a turn's role and content: `has_answer` and the sessions' ids say where the answer is."""

    NAME = "LongMemEval"
    TELLING: ClassVar = [{"haystack_sessions"}, {"haystack_dates"}]

    question_id: Text
    question_type: Label = ""
    question: Text
    question_date: Shown = ""
    answer: Answers
    haystack_dates: Items[Shown]
    haystack_sessions: Items[Items[_ChatTurn]]

    def fields(self) -> TaskFields:
        dates, sessions = self.haystack_dates, self.haystack_sessions
        if len(dates) != len(sessions):
            raise UserError(f"`haystack_dates` and the sessions differ in length: {len(dates)} and {len(sessions)}.")
        blocks = []
        for number, (date, turns) in enumerate(zip(dates, sessions, strict=True), start=1):
            blocks.append(f"# Session {number}, {date}")
            blocks += [f"{turn.role}: {turn.content}" for turn in turns if turn.content.strip()]
        if len(blocks) == len(sessions):
            raise UserError("the document is empty: `haystack_sessions` has no text.")
        task_id = self.question_id.strip()
        today = f" Today is {self.question_date}." if self.question_date.strip() else ""
        return TaskFields(
            question=f"The document holds my past conversations with an assistant.{today}\n\n{self.question.rstrip()}",
            answers=self.answer,
            document="\n\n".join(blocks),
            id=task_id,
            source="longmemeval",
            category=self.question_type,
            rubric="abstention" if task_id.endswith("_abs") else _RUBRICS.get(self.question_type, "open"),
        )


class _WebPage(Lenient):
    docid: Text
    text: Shown


class BrowseComp(Layout):
    NAME = "BrowseComp-Plus"
    TELLING: ClassVar = [{"evidence_docs"}, {"negative_docs"}]

    query_id: Shown = ""
    question: Text = first_of("query")
    answer: Answers
    evidence_docs: Items[_WebPage]
    negative_docs: Items[_WebPage]

    def fields(self) -> TaskFields:
        if _BASE64.fullmatch(self.question):
            raise UserError("`query` is still encrypted. Decrypt the data set as its authors describe.")
        pages = self.evidence_docs + self.negative_docs
        if not any(page.text.strip() for page in pages):
            raise UserError("the document is empty: `evidence_docs` and `negative_docs` have no text.")
        random.Random(_SHUFFLE_SEED).shuffle(pages)
        document = "\n\n".join(f"# Document {page.docid}\n\n{page.text}" for page in pages)
        task_id = self.query_id.strip()
        return TaskFields(
            self.question.strip(), self.answer, document, id=task_id, source="browsecomp_plus", rubric="open"
        )
