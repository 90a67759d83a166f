"""What the judge is asked, and how its verdict is read."""

import json
import re

from contextpilot.clients.retry import TryAgain
from contextpilot.errors import UserError
from contextpilot.files import CONFIG_DIR, read_text
from contextpilot.grading.rubric import GUIDED

_FIELDS = ("question", "truth", "answer")
_GUIDED = "{}\n\nA rule for this question, which overrides the others: {} Give your verdict in the form asked for."
# A word in braces, unless it is the argument of a LaTeX command.
_PLACEHOLDER = re.compile(r"\\[A-Za-z]+\{|\{([a-z_]+)\}")
_BOXED = re.compile(r"boxed(?=\s*\{)", re.IGNORECASE)
# The starts of tags and control tokens (`</think>`, `<|im_end|>`, `[/INST]`), and the line ends that JSON lets through.
_MARKUP = re.compile(r"<(?=[^\s\d=])|\[(?=/?[A-Z_]{3,}\])|[\x85\u2028\u2029]")
_VERDICT = re.compile(r"boxed\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}")
_DECORATION = re.compile(r"\\[A-Za-z]+|[\W_]")


class JudgePrompt:
    def __init__(self, path: str | None) -> None:
        source = CONFIG_DIR / "judge_prompt.txt" if path is None else path
        self._template = read_text(source, "the judge prompt").strip()
        found = set(filter(None, _PLACEHOLDER.findall(self._template)))
        problems = [f"lacks {{{name}}}" for name in _FIELDS if name not in found]
        problems += [f"has the unknown placeholder {{{name}}}" for name in sorted(found.difference(_FIELDS))]
        if "\\boxed" not in self._template:
            problems.append(r"does not ask for \boxed{True} or \boxed{False}")
        if problems:
            raise UserError(f"The judge prompt {source} {' and '.join(problems)}.")
        folder = CONFIG_DIR / "judge_guidance"
        self._guidance = {name: read_text(folder / f"{name}.txt", "the judge's guidance").strip() for name in GUIDED}

    def fill(self, question: str, truth: str, answer: str, rubric: str = "") -> str:
        """In one pass, so that a placeholder within a text stays text. Guidance follows any prompt, a user's too."""
        texts = dict(zip(_FIELDS, (question, truth, answer), strict=True))
        prompt = _PLACEHOLDER.sub(lambda match: _quote(texts[match[1]]) if match[1] else match[0], self._template)
        return _GUIDED.format(prompt, self._guidance[rubric]) if rubric in self._guidance else prompt


def read_verdict(reply: str) -> bool:
    """The last verdict after the judge's reasoning. One within the reasoning is a draft."""
    conclusion = reply.rpartition("</think>")[2]
    if not conclusion.lstrip().startswith("<think>"):
        for box in reversed(_VERDICT.findall(conclusion)):
            if (word := _DECORATION.sub("", box).lower()) in ("true", "false"):
                return word == "true"
    raise TryAgain(r"its reply has no \boxed{True} or \boxed{False} after any reasoning")


def _quote(text: str) -> str:
    r"""A JSON string that holds no verdict, whether a judge repeats it as it stands or decoded.

    `\boxed` becomes LaTeX's other box, `\fbox`. That is done twice, since JSON writes a backspace as `\b`.
    """
    quoted = _BOXED.sub("fbox", json.dumps(_BOXED.sub("fbox", text), ensure_ascii=False))
    return _MARKUP.sub(lambda match: f"\\u{ord(match[0]):04x}", quoted)
