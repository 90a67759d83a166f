"""The layouts for any task: a flat one, and verl's."""

import re
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, PlainValidator

from contextpilot.errors import UserError
from contextpilot.tasks.layouts.base import Layout, Lenient, TaskFields, first_of
from contextpilot.tasks.layouts.values import Answer, Hint, Label, as_text, unpack

ANSWERS = ("answer", "ground_truth", "reward_model.ground_truth")
PATHS = ("document_path", "context_path")

_MESSAGES = re.compile(r"""\s*(\[\s*\]\s*$|\[?\s*\{\s*(["'])\s*(role|content)\s*\2\s*:)""", re.IGNORECASE)
_FILE_NAME = re.compile(r"\s*[^\n]{1,255}\.(txt|md|markdown|x?html?|pdf|docx?)\s*", re.IGNORECASE)
_PATH_CHARS = 4096


class _Message(Lenient):
    role: Any = None
    content: Any = None


def _user_message(prompt: Any) -> str:
    """Read a question that is text, or a conversation with one user message."""
    if isinstance(prompt, str) and _MESSAGES.match(prompt):
        prompt = unpack(prompt)
    if not isinstance(prompt, dict | list):
        return as_text(prompt).strip()
    given = [prompt] if isinstance(prompt, dict) else prompt
    if not all(isinstance(message, dict) for message in given):
        raise ValueError("must be text, or a list of messages with `role` and `content`.")
    messages = [_Message.parse(message) for message in given]
    roles = [str(message.role).strip().lower() for message in messages]
    if [role for role in roles if role != "system"] != ["user"]:
        raise ValueError(f"must be text or one user message, besides `system`. It has {roles}.")
    content = messages[roles.index("user")].content
    if isinstance(content, list) and content and all(map(_is_text_part, content)):
        content = "\n".join(part["text"] for part in content)
    return as_text(content).strip()


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)


class _ExtraInfo(Lenient):
    id: Label = first_of("instance_id", "example_id", default="")
    category: Hint = ""
    rubric: Hint = ""


class _RewardModel(Lenient):
    ground_truth: Any = None


def _ground_truth(reward_model: Any) -> Any:
    if not isinstance(unpack(reward_model), dict):
        raise ValueError("must be an object with `ground_truth`.")
    truth = _RewardModel.parse(reward_model).ground_truth
    if truth is None:
        raise ValueError("is missing: give `ground_truth`.")
    return truth


class Verl(Layout):
    NAME = "verl"
    TELLING: ClassVar = [{"reward_model"}]

    question: Annotated[str, PlainValidator(_user_message)] = first_of("prompt", "question")
    answer: Annotated[Answer, BeforeValidator(_ground_truth)] = first_of("reward_model")
    document: Annotated[str, PlainValidator(as_text)] = first_of("document_content", "document", "context", PATHS[0])
    document_content: Any = None
    document_path: Label = ""
    title: Any = first_of("document", default=None)
    data_source: Label = ""
    extra_info: _ExtraInfo = _ExtraInfo.model_construct()
    id: Label = first_of("extra_info.instance_id", "extra_info.example_id", default="")
    category: Hint = first_of("extra_info.category", default="")
    rubric: Hint = first_of("extra_info.rubric", default="")

    def fields(self) -> TaskFields:
        # Beside a path, `context` or `document` is more likely a remark or a title than the text.
        path = "" if self.document == self.document_content else self.document_path
        if "\0" in path or "\n" in path or len(path) > _PATH_CHARS:
            raise UserError("`document_path` is no path: it is too long, or has a line break or a null character.")
        if not path and self.document == self.title and _FILE_NAME.fullmatch(self.document):
            raise UserError(f"`document` holds {self.document!r}, a file's name. Name that column `document_path`.")
        return TaskFields(
            question=self.question,
            answer=self.answer,
            document="" if path else self.document,
            document_path=path,
            id=self.extra_info.id or self.id,
            source=self.data_source,
            category=self.extra_info.category or self.category,
            rubric=self.extra_info.rubric or self.rubric,
        )


class Flat(Verl):
    """Like verl's, but what that nests may stand at the top."""

    NAME = "flat"
    TELLING: ClassVar = [{key} for key in ("prompt", "question", "document", "document_content", "document_path")]

    answer: Answer = first_of(*ANSWERS)
    bare_question: Any = first_of("question", default=None)
    choices: Any = None
    id: Label = first_of(*Verl.aliases()["id"], "instance_id", "example_id", "id", default="")
    category: Hint = first_of("extra_info.category", "category", default="")
    rubric: Hint = first_of("extra_info.rubric", "rubric", default="")

    def fields(self) -> TaskFields:
        if self.choices:
            raise UserError("the options in `choices` would not be shown. Name them `options`.")
        if isinstance(self.bare_question, str) and self.bare_question.strip() not in self.question:
            raise UserError("`prompt` and `question` differ, and either may be the question. Keep one.")
        return super().fields()
