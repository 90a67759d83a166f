"""The benchmarks whose answers are free text, and whose document is put together from parts."""

import random
import re
from typing import Any

from contextpilot.errors import UserError
from contextpilot.tasks.layouts.fields import Fields, as_list, as_text, benchmark_row, is_blank

_RUBRICS = {"temporal-reasoning": "temporal", "knowledge-update": "update", "single-session-preference": "preference"}
_SHUFFLE_SEED = 42
_BASE64 = re.compile(r"[A-Za-z0-9+/]{60,}={0,2}")


def longmemeval(fields: Fields) -> dict[str, Any]:
    """Only a turn's role and content are shown: `has_answer` and the sessions' ids say where the answer is."""
    dates, given = fields.items("haystack_dates"), fields.items("haystack_sessions")
    if len(dates) != len(given):
        raise UserError(f"`haystack_dates` and `haystack_sessions` differ in length: {len(dates)} and {len(given)}.")
    sessions = [_turns(session, f"haystack_sessions[{place}]") for place, session in enumerate(given)]
    if not any(sessions):
        raise UserError("the document is empty: `haystack_sessions` has no text.")
    blocks = (
        "\n\n".join((f"# Session {number}, {as_text(date, 'haystack_dates')}", *turns))
        for number, (date, turns) in enumerate(zip(dates, sessions, strict=True), start=1)
    )
    task_id, kind = fields.text("question_id").strip(), fields.optional("question_type").strip()
    today = f" Today is {date}." if (date := fields.optional("question_date")) else ""
    return benchmark_row(
        task_id=task_id,
        question=f"The document holds my past conversations with an assistant.{today}\n\n{fields.text('question')}",
        answer=fields.text("answer"),
        source="longmemeval",
        document="\n\n".join(blocks),
        category=kind,
        rubric="abstention" if task_id.endswith("_abs") else _RUBRICS.get(kind, "open"),
    )


def _turns(session: Any, place: str) -> list[str]:
    turns = (Fields(turn, f"{place}[{number}]") for number, turn in enumerate(as_list(session, place)))
    spoken = ((turn.text("role"), turn.text("content", may_be_empty=True)) for turn in turns)
    return [f"{role}: {content}" for role, content in spoken if not is_blank(content)]


def browsecomp(fields: Fields) -> dict[str, Any]:
    if _BASE64.fullmatch(query := fields.text("query")):
        raise UserError("`query` is still encrypted. Decrypt the data set as its authors describe.")
    pages = [
        Fields(page, f"{name}[{place}]")
        for name in ("evidence_docs", "negative_docs")
        for place, page in enumerate(fields.items(name))
    ]
    random.Random(_SHUFFLE_SEED).shuffle(pages)
    texts = [(page.text("docid"), page.text("text", may_be_empty=True)) for page in pages]
    if all(is_blank(text) for _, text in texts):
        raise UserError("the document is empty: `evidence_docs` and `negative_docs` have no text.")
    return benchmark_row(
        task_id=fields.optional("query_id"),
        question=query,
        answer=fields.text("answer"),
        source="browsecomp_plus",
        document="\n\n".join(f"# Document {docid}\n\n{text}" for docid, text in texts),
        rubric="open",
    )
