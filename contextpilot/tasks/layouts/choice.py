"""The multiple-choice benchmarks. The options follow the question, and the truth is a letter."""

from string import ascii_uppercase
from typing import Annotated, Any, ClassVar

from pydantic import PlainValidator, create_model

from contextpilot.errors import UserError
from contextpilot.tasks.layouts.base import Layout, TaskFields, first_of
from contextpilot.tasks.layouts.values import Answer, Hint, Shown, Text, as_shown, as_text, spell, unpack


def _lettered(given: Any) -> dict[str, str]:
    """Read options from a list of texts, or from letters with their texts."""
    given = unpack(given)
    if isinstance(given, list):
        if len(given) > len(ascii_uppercase):
            raise ValueError(f"has {len(given)} options, and there are only {len(ascii_uppercase)} letters.")
        given = dict(zip(ascii_uppercase, given, strict=False))
    if not isinstance(given, dict):
        raise ValueError(f"must be a list, not {type(given).__name__}.")
    options = {key.strip().upper(): as_shown(text) for key, text in given.items() if text is not None}
    if not options.keys() <= set(ascii_uppercase):
        raise ValueError("must have single letters as its keys.")
    return options


def _first_item(answer: Any) -> str:
    if isinstance(answer, str) and answer.lstrip().startswith('["'):
        answer = unpack(answer)
    return as_text(spell(next(iter(answer), "") if isinstance(answer, list) else answer))


Options = Annotated[dict[str, str], PlainValidator(_lettered)]
_LATER_CHOICES: dict[str, Any] = {f"choice_{letter}": (Shown, "") for letter in ascii_uppercase[4:]}


class LongBench(create_model("_LaterChoices", __base__=Layout, **_LATER_CHOICES)):  # type: ignore[misc]
    NAME = "LongBench-v2"
    TELLING: ClassVar = [{"choice_A"}, {"choice_B"}]

    id: Shown = first_of("_id", "id", default="")
    question: Text
    choice_A: Shown
    choice_B: Shown
    choice_C: Shown
    choice_D: Shown
    answer: Answer
    context: Text
    domain: Hint = ""

    def fields(self) -> TaskFields:
        options = {letter: getattr(self, f"choice_{letter}") for letter in ascii_uppercase}
        choice = _choice(self.question, options, self.answer)
        return TaskFields(
            **choice, document=self.context, id=self.id.strip(), source="longbench_v2", category=self.domain
        )


class InfiniteBench(Layout):
    NAME = "InfiniteBench"
    TELLING: ClassVar = [{"input", "options"}]

    id: Shown = ""
    question: Text = first_of("input")
    options: Options
    answer: Annotated[str, PlainValidator(_first_item)]
    context: Text

    def fields(self) -> TaskFields:
        choice = _choice(self.question, self.options, self.answer, text_first=True)
        return TaskFields(**choice, document=self.context, id=self.id.strip(), source="infinitebench")


class NovelQA(Layout):
    NAME = "NovelQA"
    TELLING: ClassVar = [{"question", "options"}]

    id: Shown = first_of("id", "question_id", "qid", default="")
    question: Text
    options: Options
    answer: Answer = first_of("gold", "answer")
    document: Text = first_of("context", "context_path")
    context: Shown = ""
    aspect: Hint = ""

    def fields(self) -> TaskFields:
        document = {"document" if self.context.strip() else "document_path": self.document}
        choice = _choice(self.question, self.options, self.answer)
        return TaskFields(**choice, **document, id=self.id.strip(), source="novelqa", category=self.aspect)


def _choice(question: str, given: dict[str, str], answer: str, *, text_first: bool = False) -> dict[str, str]:
    """Build the question, answer and rubric of a task with options."""
    options = {letter: text.strip() for letter, text in sorted(given.items()) if text.strip()}
    if len(options) < 2:
        raise UserError("there are fewer than two options.")
    letter = answer.strip().upper()
    if text_first or letter not in options:
        letter = _option_with_text(answer, options) or letter
    if letter not in options:
        raise UserError(f"the answer {answer[:60]!r} is not among the options, which are {', '.join(options)}.")
    lines = "\n".join(f"{label}. {text}" for label, text in options.items())
    asked = f"{question.strip()}\n\n{lines}\n\nAnswer with the letter of the right option."
    return {"question": asked, "answer": letter, "rubric": f"A-{max(options)}"}


def _option_with_text(answer: str, options: dict[str, str]) -> str | None:
    """Find the option by its exact text, or else without case and spacing. It must be the only one."""
    for form in (str.strip, lambda text: " ".join(text.split()).casefold()):
        letters = [letter for letter, text in options.items() if form(text) == form(answer)]
        if len(letters) > 1:
            raise UserError(f"the answer is the text of several options: {' and '.join(letters)}.")
        if letters:
            return letters[0]
    return None
