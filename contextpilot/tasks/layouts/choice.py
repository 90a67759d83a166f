"""The multiple-choice benchmarks. The options follow the question, and the truth is a letter."""

from string import ascii_uppercase
from typing import Any

from contextpilot.errors import UserError
from contextpilot.tasks.layouts.fields import Fields, as_list, as_text, benchmark_row, decoded, is_blank

Options = dict[str, str]


def longbench(fields: Fields) -> dict[str, Any]:
    letters = [letter for letter in ascii_uppercase if letter <= "D" or f"choice_{letter.lower()}" in fields.names]
    options = _offered({letter: fields.text(f"choice_{letter}", may_be_empty=True) for letter in letters})
    answer = fields.text("answer")
    return benchmark_row(
        **_choice(fields.text("question"), options, _as_letter(answer, options) or _by_text(answer, options)),
        task_id=fields.optional("_id", "id"),
        source="longbench_v2",
        document=fields.text("context"),
        category=fields.optional("domain"),
    )


def infinitebench(fields: Fields) -> dict[str, Any]:
    options = _options(fields.value("options"))
    given = decoded(fields.value("answer"))
    if given == []:
        raise UserError("`answer` is empty.")
    answer = as_text(given[0] if isinstance(given, list) else given, "answer")
    return benchmark_row(
        **_choice(fields.text("input"), options, _by_text(answer, options)),
        task_id=fields.optional("id"),
        source="infinitebench",
        document=fields.text("context"),
    )


def novelqa(fields: Fields) -> dict[str, Any]:
    options = _options(fields.value("options"))
    if not (answer := fields.optional("gold", "answer")):
        raise UserError("the answer is missing: give `gold` or `answer`.")
    context = fields.optional("context")
    if not (context or (path := fields.optional("context_path"))):
        raise UserError("the document is missing: give `context` or `context_path`.")
    return benchmark_row(
        **_choice(fields.text("question"), options, _as_letter(answer, options) or _by_text(answer, options)),
        **({"document": context} if context else {"document_path": path}),
        task_id=fields.optional("id", "question_id", "qid"),
        source="novelqa",
        category=fields.optional("aspect"),
    )


def _choice(question: str, options: Options, letter: str) -> dict[str, Any]:
    lines = "\n".join(f"{label}. {text}" for label, text in options.items())
    return {
        "question": f"{question.strip()}\n\n{lines}\n\nAnswer with the letter of the right option.",
        "answer": letter,
        "rubric": f"A-{max(options)}",
    }


def _options(given: Any) -> Options:
    """From a list of texts, or from letters with their texts."""
    given = decoded(given)
    if isinstance(given, list) and all(isinstance(item, tuple) for item in given):
        given = dict(given)  # How a parquet map is read.
    if not isinstance(given, dict):
        if len(texts := as_list(given, "options")) > len(ascii_uppercase):
            raise UserError(f"there are {len(texts)} options, and only {len(ascii_uppercase)} letters.")
        given = dict(zip(ascii_uppercase, texts, strict=False))
    options = {str(key).strip().upper(): as_text(text, "options") for key, text in given.items() if text is not None}
    if not options.keys() <= set(ascii_uppercase):
        raise UserError("the keys of `options` must be single letters.")
    return _offered(options)


def _offered(options: Options) -> Options:
    offered = {letter: text.strip() for letter, text in sorted(options.items()) if not is_blank(text)}
    if len(offered) < 2:
        raise UserError("there are fewer than two options.")
    return offered


def _as_letter(answer: str, options: Options) -> str | None:
    letter = answer.strip().upper()
    return letter if letter in options else None


def _by_text(answer: str, options: Options) -> str:
    """The closest reading that fits any option must fit one alone."""
    for form in (str.strip, lambda text: " ".join(text.split()).casefold()):
        letters = [letter for letter, text in options.items() if form(text) == form(answer)]
        if len(letters) > 1:
            raise UserError(f"the answer is the text of several options: {' and '.join(letters)}.")
        if letters:
            return letters[0]
    if letter := _as_letter(answer, options):
        return letter
    raise UserError(f"the answer {answer[:60]!r} is not among the options, which are {', '.join(options)}.")
