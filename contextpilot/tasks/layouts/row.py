"""What a task needs from a row, checked. The row is in verl's layout, a flat one, or a benchmark's."""

import re
from typing import Any

from contextpilot.errors import UserError
from contextpilot.tasks.layouts import benchmarks
from contextpilot.tasks.layouts.names import ANSWERS, DOCUMENTS, EXTRAS, IDS, by_plain_name, is_unset
from contextpilot.tasks.layouts.values import as_answer, as_label, as_object, as_text, from_json, kind_of, spelt

_MESSAGES = re.compile(r"""\s*(\[\s*\]\s*$|\[?\s*\{\s*(["'])\s*(role|content)\s*\2\s*:)""", re.IGNORECASE)
_FILE_NAME = re.compile(r"\s*[^\n]{1,255}\.(txt|md|markdown|x?html?|pdf|docx?)\s*", re.IGNORECASE)
_PATH_CHARS = 4096
_SHOWN_KEYS = 12


class Layout:
    """Each method raises a UserError of its own, so that all of a row's faults can be named."""

    def __init__(self, row: Any) -> None:
        if not isinstance(row, dict):
            raise UserError(f"a row must be an object, not {kind_of(row)}.")
        fields = by_plain_name(row)
        self._fields = fields = _from_benchmark(fields) or fields
        if not fields.keys() & {"prompt", "question", "reward_model", "document", "document_content", "document_path"}:
            raise UserError(
                "it is in no known layout. Those are verl's (`prompt`, `reward_model`, `document_content`), a flat one "
                f"(`question`, `answer`, `document`), SQuAD's, and those of {', '.join(benchmarks.NAMES)}. "
                f"Its keys are {[key[:40] for key in row][:_SHOWN_KEYS]}."
            )
        self._flat = is_unset(fields.get("reward_model"))

    def question(self) -> str:
        name, prompt = self._first("prompt", "question")
        if name not in self._fields:
            raise UserError("the question is missing: give `prompt` or `question`.")
        if self._flat and not is_unset(self._fields.get("choices")):
            raise UserError(
                "the options in `choices` would not be shown. Name them `options`, or put them in the text."
            )
        if isinstance(prompt, str) and name == "prompt" and _MESSAGES.match(prompt):
            prompt = from_json(prompt, "`prompt`")
        if name == "prompt" and isinstance(prompt, dict | list):
            return _user_message([prompt] if isinstance(prompt, dict) else prompt)
        question = as_text(prompt, f"the question (`{name}`)").strip()
        if self._flat and isinstance(other := self._fields.get("question"), str) and other.strip() not in question:
            raise UserError("`prompt` and `question` differ, and either may be the question. Keep one.")
        return question

    def answer(self) -> str:
        if self._flat:
            name, truth = self._first(*ANSWERS)
            name = name if name in self._fields or "prompt" not in self._fields else ANSWERS[-1]
        else:
            model = by_plain_name(as_object(self._fields["reward_model"], "`reward_model`"), ["ground_truth"])
            name, truth = ANSWERS[-1], model.get("ground_truth")
        return as_answer(truth, f"the answer (`{name}`)")

    def document(self) -> tuple[str, str]:
        """The text and the name of its column; or "" and the path of its file."""
        # Beside a path, `context` or `document` is more likely a remark or a title than the text.
        path = as_label(self._fields.get("document_path"), "`document_path`")
        name, text = self._first(*(DOCUMENTS[:1] if path else DOCUMENTS))
        if path and is_unset(text):
            if "\0" in path or "\n" in path or len(path) > _PATH_CHARS:
                raise UserError("`document_path` is no path: it is too long, or has a line break or a null character.")
            return "", path
        if not isinstance(text, str) and is_unset(text):
            raise UserError("the document is missing: give `document_content` or `document_path`.")
        if not isinstance(text, str) or not text:
            as_text(text, f"the document (`{name}`)")
        if name == "document" and _FILE_NAME.fullmatch(text):
            raise UserError(f"`document` holds {text.strip()!r}, a file's name. Name that column `document_path`.")
        return text, name

    def task_id(self) -> str:
        extras = self._extras()
        given = [(f"extra_info.{name}", extras.get(name)) for name in IDS]
        given += [(name, self._fields.get(name)) for name in (*IDS, "id") if self._flat]
        return next(filter(None, (as_label(value, f"`{name}`") for name, value in given)), "")

    def source(self) -> str:
        return as_label(self._fields.get("data_source"), "`data_source`")

    def hint(self, name: str) -> str:
        """A list or an object under that name is some other program's field."""
        value = self._extras().get(name)
        value = self._fields.get(name) if self._flat and is_unset(value) else value
        return as_label(value, f"`{name}`") if isinstance(spelt(value), str) else ""

    def _extras(self) -> dict[str, Any]:
        dotted = {name: value for name in EXTRAS if (value := self._fields.get(f"extra_info.{name}")) is not None}
        return dotted | by_plain_name(as_object(self._fields.get("extra_info"), "`extra_info`"), EXTRAS)

    def _first(self, *names: str) -> tuple[str, Any]:
        """The first field that is set; else the first that is there, to be named as empty."""
        present = [name for name in names if name in self._fields] or names
        name = next((name for name in present if not is_unset(self._fields.get(name))), present[0])
        return name, self._fields.get(name)


def _from_benchmark(fields: dict[str, Any]) -> dict[str, Any] | None:
    if isinstance(fields.get("answer"), float) and not is_unset(fields["answer"]) and "reward_model" not in fields:
        fields = fields | {"answer": as_answer(fields["answer"], "the answer (`answer`)")}
    return benchmarks.to_task_row(fields)


def _user_message(prompt: list[Any]) -> str:
    if not all(isinstance(message, dict) for message in prompt):
        raise UserError("the question (`prompt`) must be text, or a list of messages with `role` and `content`.")
    messages = [by_plain_name(message, ("role", "content")) for message in prompt]
    spoken = [(role, each) for each in messages if (role := str(each.get("role")).strip().lower()) != "system"]
    if (roles := [role for role, _ in spoken]) != ["user"]:
        raise UserError(f"`prompt` must hold the question as its one user message; besides `system` it has {roles}.")
    content = spoken[0][1].get("content")
    if isinstance(content, list) and content and all(map(_is_text_part, content)):
        content = "\n".join(part["text"] for part in content)
    return as_text(content, "the question (the user message in `prompt`)").strip()


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)
