"""The layouts for any task: a flat one, and verl's."""

import re
from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, PlainValidator

from contextpilot.errors import UserError
from contextpilot.tasks.layouts.base import Layout, Lenient, TaskFields, first_of
from contextpilot.tasks.layouts.values import Answers, Hint, Items, Label, Passages, Text, as_text, is_unset, unpack

ANSWERS = ("answer", "ground_truth", "reward_model.ground_truth", "answers")
LETTERS = "letters"
PATHS = ("document_path", "context_path")

_MESSAGES = re.compile(r"""\s*(\[\s*\]\s*$|\[?\s*\{\s*(["'])\s*(role|content)\s*\2\s*:)""", re.IGNORECASE)
_FILE_NAME = re.compile(
    r"\s*[^\n]{1,255}\.(txt|md|markdown|x?html?|pdf|docx?|epub|rst|rtf|tex)\s*|https?://\S+"
    r"|\s*\S{1,255}\.(jsonl?|xml|[ct]sv|odt|log|gz|zst|zip)\s*",
    re.IGNORECASE,
)
_PATH_CHARS = 4096
_TITLE_CHARS = 200
_ABSTRACT_RATIO = 5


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
    other_answers: Items[Text] = []  # noqa: RUF012
    evidence: Passages = ()


class _RewardModel(Lenient):
    ground_truth: Any = None


def _ground_truth(reward_model: Any) -> Any:
    if not isinstance(unpack(reward_model), dict):
        raise ValueError("must be an object with `ground_truth`.")
    truth = _RewardModel.parse(reward_model).ground_truth
    if truth is None:
        raise ValueError("is missing: give `ground_truth`.")
    return truth


def _is_title(text: str) -> bool:
    return len(text) <= _TITLE_CHARS and not re.search(r"\n|[.!?。！？]\W*$", text.strip())


def _may_describe(text: str, longer: str) -> bool:
    """Whether a text may be the title or the abstract of a longer one."""
    return _is_title(text.rstrip("!?！？ ")) or len(longer) > _ABSTRACT_RATIO * len(text)


class Verl(Layout):
    NAME = "verl"
    TELLING: ClassVar = [{"reward_model"}]
    DOCUMENT_KEYS: ClassVar[tuple[str, ...]] = ("document_content", "document", "context")

    question: Annotated[str, PlainValidator(_user_message)] = first_of("prompt", "question")
    answer: Annotated[Answers, BeforeValidator(_ground_truth)] = first_of("reward_model")
    document: Annotated[str, PlainValidator(as_text)] = first_of(
        "document_content", "document_path", "document", "context", "context_path"
    )
    """Only checked here: `_choose_document` chooses."""
    document_content: Any = None
    bare_document: Any = first_of("document", default=None)
    context: Any = None
    other_text: Any = first_of(
        "text", "content", "full_text", "document_text", "passage", "article", "body", "story", default=None
    )
    document_path: Label = ""
    context_path: Hint = ""
    data_source: Label = ""
    extra_info: _ExtraInfo = _ExtraInfo.model_construct()
    id: Label = first_of("extra_info.instance_id", "extra_info.example_id", default="")
    category: Hint = first_of("extra_info.category", default="")
    rubric: Hint = first_of("extra_info.rubric", default="")
    evidence: Passages = first_of("extra_info.evidence", "evidence", default=())

    def fields(self) -> TaskFields:
        document, path, literal = self._choose_document()
        if "\0" in path or "\n" in path or len(path) > _PATH_CHARS:
            raise UserError("`document_path` is no path: it is too long, or has a line break or a null character.")
        rubric = self.extra_info.rubric or self.rubric
        answers = (*self.answer, *self.extra_info.other_answers)
        if rubric == LETTERS and all(len(answer) == 1 for answer in answers):
            answers = ("".join(sorted(answers)),)
        return TaskFields(
            question=self.question,
            answers=answers,
            document=document,
            document_path=path,
            id=self.extra_info.id or self.id,
            source=self.data_source,
            category=self.extra_info.category or self.category,
            rubric=rubric,
            evidence=self.extra_info.evidence or self.evidence,
            literal=literal,
        )

    def _choose_document(self) -> tuple[str, str, dict[str, str]]:
        """Return the document's text or its path, and the literal reading if that is another field."""
        given = {"document_content": self.document_content, "document": self.bare_document, "context": self.context}
        keys = [key for key in self.DOCUMENT_KEYS if isinstance(given[key], str)]
        texts = {key: given[key] for key in keys if not is_unset(given[key])}
        path = self.document_path or self.context_path
        key, text = next(iter(texts.items()), ("", ""))
        # Beside a path, a field of second choice is more likely a remark or a title than the text.
        if not text or (self.document_path and key != self.DOCUMENT_KEYS[0]):
            return "", path, {}
        longest = max(texts, key=lambda other: len(texts[other]))
        is_name = _is_title(text) and key != "document_content"
        if is_name and path:
            return "", path, {"document": text}
        if is_name and longest != key:
            return _usable(longest, texts[longest]), "", {"document": text}
        if key == "document" and longest != key and _may_describe(text, texts[longest]):
            raise UserError(f"`document` is shorter than `{longest}`, and either may be the document. Keep one.")
        other = self.other_text if isinstance(self.other_text, str) else ""
        may_be_title = key != "document_content" and len(text) <= _TITLE_CHARS and _may_describe(text, other)
        if may_be_title and len(other) > len(text):
            raise UserError(f"`{key}` holds {text!r}, which looks like a title. The document is missing.")
        return _usable(key, text), "", {}


def _usable(key: str, text: str) -> str:
    if len(text) < _PATH_CHARS and _FILE_NAME.fullmatch(text):
        raise UserError(f"`{key}` holds {text.strip()!r}, a file's name. Name that column `document_path`.")
    try:
        return as_text(text)
    except ValueError as error:
        raise UserError(f"the document (`{key}`) {error}") from error


class Flat(Verl):
    """Like verl's, but what that nests may stand at the top."""

    NAME = "flat"
    TELLING: ClassVar = [{key} for key in ("prompt", "question", "document", "document_content", "document_path")]

    answer: Answers = first_of(*ANSWERS)
    bare_answer: Any = first_of(*ANSWERS, default=None)
    bare_question: Any = first_of("question", default=None)
    id: Label = first_of(*Verl.aliases()["id"], "instance_id", "example_id", "id", default="")
    category: Hint = first_of("extra_info.category", "category", default="")
    rubric: Hint = first_of("extra_info.rubric", "rubric", default="")

    def fields(self) -> TaskFields:
        if isinstance(self.bare_question, str) and self.bare_question.strip() not in self.question:
            raise UserError("`prompt` and `question` differ, and either may be the question. Keep one.")
        task = super().fields()
        if isinstance(self.bare_answer, str) and self.bare_answer.strip() != task.answers[0]:
            return replace(task, literal={**task.literal, "answer": self.bare_answer.strip()})
        return task
