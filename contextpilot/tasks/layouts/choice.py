"""Multiple-choice layouts. The options follow the question, and the truth is a letter, or a set of letters."""

import re
from dataclasses import replace
from string import ascii_uppercase
from typing import Annotated, Any, ClassVar, Self

from pydantic import PlainValidator

from contextpilot.errors import UserError
from contextpilot.tasks.layouts.base import TaskFields, first_of, plain_key
from contextpilot.tasks.layouts.general import ANSWERS, LETTERS, Flat
from contextpilot.tasks.layouts.values import Answers, Hint, Shown, Text, as_answers, as_shown, is_unset, unpack

_OPTION_COLUMN = re.compile(r"(option|opt|op|choice|answer|选项|)\W?([a-z])\W?|(option|opt|choice|选项)(\d\d?)")
_LABEL_NOUN = re.compile(r"^(?:options?|choices?|选项)\s*", re.IGNORECASE)


def _option_columns(row: dict[str, Any]) -> dict[str, Any]:
    """Gather the options of columns such as `A`, `Option A`, `choice_a` or `option_1`, by letter."""
    families: dict[str, dict[str, Any]] = {}
    for key, value in row.items():
        match = _OPTION_COLUMN.fullmatch(plain_key(key))
        if match and not isinstance(value, list | dict | None):
            family, label = match[3] or match[1], match[4] or match[2]
            families.setdefault(family, {})[label.upper()] = str(value) if isinstance(value, bool) else value
    for prefix, columns in sorted(families.items(), reverse=True):
        numbers = sorted(filter(str.isdigit, columns), key=int)
        if len(numbers) > 1:
            return dict(zip(ascii_uppercase, map(columns.get, numbers), strict=False))
        if {"A", "B"} <= columns.keys() and prefix:
            return columns
        if {"A", "B"} <= columns.keys():
            # A lone `x` or `n` further on in the alphabet is some other column.
            count = next((index for index, letter in enumerate(ascii_uppercase) if letter not in columns), None)
            return {letter: columns[letter] for letter in ascii_uppercase[:count]}
    return {}


def _lettered(given: Any) -> dict[str, str]:
    """Read options from a list of texts, from letters with their texts, or from parallel `label` and `text` lists."""
    given = unpack(given)
    if isinstance(given, dict) and all(isinstance(given.get(key), list) for key in ("label", "text")):
        given = dict(zip(map(str, given["label"]), given["text"], strict=True))
    if isinstance(given, list):
        if len(given) > len(ascii_uppercase):
            raise ValueError(f"has {len(given)} options, and there are only {len(ascii_uppercase)} letters.")
        given = dict(zip(ascii_uppercase, given, strict=False))
    if not isinstance(given, dict):
        raise ValueError(f"must be a list, not {type(given).__name__}.")
    options = {key.strip().upper(): as_shown(text).strip() for key, text in given.items() if text is not None}
    if not options.keys() <= set(ascii_uppercase):
        raise ValueError("must have single letters as its keys.")
    return {letter: text for letter, text in sorted(options.items()) if text}


def _are_options(given: Any) -> bool:
    try:
        return bool(_lettered(given))
    except ValueError:
        return False


class Choice(Flat):
    """A flat row with options, in a list or in columns of their own."""

    NAME = "multiple-choice"
    TEXT_FIRST: ClassVar[bool] = False
    """Whether an answer such as `A` is an option's text rather than its letter, where it could be either."""

    options: Annotated[dict[str, str], PlainValidator(_lettered)] = first_of("options", "choices")
    answer: Answers = first_of(*ANSWERS, "gold", "answer_key")
    in_columns: bool = False

    @classmethod
    def fits(cls, row: dict[str, Any]) -> bool:
        listed = [row.get("options"), row.get("choices")]
        if "question" not in row and not _are_options(row.get("options")):
            listed = [row.get("choices")]  # Beside a `prompt`, they may be some program's options.
        options = [*listed, *_option_columns(row).values()]
        return bool(row.keys() & {"question", "prompt"}) and not all(is_unset(each) or each == [] for each in options)

    @classmethod
    def parse(cls, row: Any) -> Self:
        columns = _option_columns(row)
        listed = {plain_key(key) for key, value in row.items() if not is_unset(value)} & {"options", "choices"}
        if columns and (cls is LongBench or not listed):
            row = row | {"options": columns, "in_columns": True}
        return super().parse(row)

    def fields(self) -> TaskFields:
        flat = super().fields()
        if not self.in_columns and self.bare_question is not None:
            return self._with_options(flat)
        # At face value, such a row is a flat one with some more fields.
        labelled = [rf"\b{letter}\W+{re.escape(text)}" for letter, text in self.options.items()]
        is_shown = all(re.search(option, flat.question) for option in labelled)
        if is_shown and not flat.rubric and flat.answers[0] in self.options.keys() - set("ABCD"):
            return replace(flat, rubric=f"A-{max(self.options)}")  # With no rubric, only A to D are options.
        if is_shown or (self.in_columns and self._is_open(flat.answers[0])):
            return flat
        literal = {"question": flat.question, "answer": flat.answers[0]}
        return replace(self._with_options(flat), literal={**literal, **flat.literal})

    def _is_open(self, answer: str) -> bool:
        """Whether the answer cannot mean an option, as 7 cannot beside the columns `a` and `b` of a sum."""
        is_index = _LABEL_NOUN.sub("", answer).removesuffix(".0") in map(str, range(len(self.options) + 1))
        may_be_label = is_index or re.fullmatch(r"\W*[A-Za-z]\W*", answer)
        return not may_be_label and not self._letters_of(answer)

    def _with_options(self, flat: TaskFields) -> TaskFields:
        if len(self.options) < 2:
            raise UserError("there are fewer than two options.")
        truths = tuple(dict.fromkeys(filter(None, map(self._letters_of, flat.answers))))
        if not truths:
            raise UserError(
                f"the answer {flat.answers[0][:60]!r} is not among the options, which are {', '.join(self.options)}. "
                "Give an option's letter or its text: a number may count from 0 or from 1."
            )
        if flat.rubric == LETTERS or any(len(truth) > 1 for truth in truths):
            rubric, instruction = LETTERS, "Answer with the letters of all the right options."
        else:
            rubric, instruction = f"A-{max(self.options)}", "Answer with the letter of the right option."
        lines = "\n".join(f"{letter}. {text}" for letter, text in self.options.items())
        question = f"{flat.question.strip()}\n\n{lines}\n\n{instruction}"
        return replace(flat, question=question, answers=truths, rubric=rubric)

    def _letters_of(self, answer: str) -> str:
        """Return the letters of the options that `answer` names, or ""."""
        letter = answer.upper() if answer.upper() in self.options else ""
        if letter and not self.TEXT_FIRST:
            return letter
        for form in (str.strip, lambda text: " ".join(text.split()).casefold()):
            letters = [label for label, text in self.options.items() if form(text) == form(answer)]
            if len(letters) > 1:
                raise UserError(f"the answer is the text of several options: {' and '.join(letters)}.")
            if letters:
                return letters[0]
        for label, text in self.options.items():
            if re.fullmatch(rf"\(?{label}[.):]\s*{re.escape(text)}", answer):
                return label
        listed = re.sub(r"\band\b|[\s,;&().|/、，和]", "", _LABEL_NOUN.sub("", answer))
        is_set = set(listed) <= self.options.keys() and len(set(listed)) == len(listed)
        return letter or ("".join(sorted(listed)) if is_set else "")


class _Benchmark(Choice):
    SOURCE: ClassVar[str]
    DOCUMENT_KEYS: ClassVar = ("context", "document_content", "document")

    question: Text
    published_id: Shown = first_of("id", default="")

    @classmethod
    def fits(cls, row: dict[str, Any]) -> bool:
        return cls.has_telling_keys(row)

    def fields(self) -> TaskFields:
        flat, published_id = Flat.fields(self), self.published_id.strip()
        literal = {key: value for key, value in flat.literal.items() if key == "document"} | {"id": published_id}
        task = self._with_options(flat)
        return replace(task, id=published_id or flat.id, source=flat.source or self.SOURCE, literal=literal)


class LongBench(_Benchmark):
    NAME, SOURCE = "LongBench-v2", "longbench_v2"
    TELLING: ClassVar = [{"choice_A", "context"}, {"choice_B", "context"}]

    published_id: Shown = first_of("_id", "id", default="")
    category: Hint = first_of("domain", "category", default="")
    choice_C: Any = None
    choice_D: Any = None

    def fields(self) -> TaskFields:
        if self.choice_C is None and self.choice_D is not None:
            raise UserError("`choice_C` is missing.")
        return super().fields()


class InfiniteBench(_Benchmark):
    NAME, SOURCE = "InfiniteBench", "infinitebench"
    TELLING: ClassVar = [{"input", "options"}]
    TEXT_FIRST = True

    question: Text = first_of("input")
    answer: Annotated[tuple[str, ...], PlainValidator(lambda answer: as_answers(_listed(answer))[:1])]


class NovelQA(_Benchmark):
    NAME, SOURCE = "NovelQA", "novelqa"
    TELLING: ClassVar = [{"question", "options", "context"}, {"question", "options", "context_path"}]

    published_id: Shown = first_of("id", "question_id", "qid", default="")
    answer: Answers = first_of("gold", *ANSWERS)
    category: Hint = first_of("aspect", "category", default="")

    @classmethod
    def fits(cls, row: dict[str, Any]) -> bool:
        return cls.has_telling_keys(row) and Choice.fits(row)


def _listed(answer: Any) -> Any:
    return unpack(answer) if isinstance(answer, str) and answer.lstrip().startswith('["') else answer
