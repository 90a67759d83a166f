"""Turn a file in any known layout into training parquet that stands alone."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from contextpilot.errors import UserError
from contextpilot.tasks.layout import parse_rows
from contextpilot.tasks.rows import Unreadable, read_rows
from contextpilot.tasks.squad import squad_rows
from contextpilot.tasks.writer import task_row, write_rows

_KNOWN_LAYOUTS = (
    "verl (rows with `prompt`, `reward_model`, and `document_content` or `document_path`)",
    "SQuAD (`data[].paragraphs[]`, each with `context` and `qas`)",
)


def convert(source: Path, out: Path) -> int:
    """Returns the number of tasks written."""
    source, out = source.expanduser(), out.expanduser()
    if out.suffix != ".parquet":
        raise UserError(f"The output {out} must be named *.parquet.")
    if out.resolve() == source.resolve():
        raise UserError(f"The output {out} would replace the input. Choose another name.")
    rows = (
        task_row(
            task_id=row.id, question=row.question, answer=row.answer, source=row.source, document=row.document.text
        )
        for row in parse_rows(_in_verl_layout(read_rows(source), source), source)
    )
    return write_rows(rows, out)


def _in_verl_layout(rows: Iterator[Any], source: Path) -> Iterable[Any]:
    first = next(rows)
    fields = first if isinstance(first, dict) else {}
    if isinstance(first, Unreadable) or fields.keys() & {"prompt", "reward_model", "document_content", "document_path"}:
        return chain([first], rows)
    if _is_squad(fields):
        return (row for content in chain([first], rows) for row in _from_squad(content, source))
    raise UserError(f"{source} is in no known layout. The known ones are {' and '.join(_KNOWN_LAYOUTS)}.")


def _from_squad(content: Any, source: Path) -> Iterable[Any]:
    return [content] if isinstance(content, Unreadable) else squad_rows(content, source)


def _is_squad(fields: dict[str, Any]) -> bool:
    articles = fields.get("data")
    return isinstance(articles, list) and any(isinstance(each, dict) and "paragraphs" in each for each in articles)
