"""What the judge is asked, and how its verdict is read."""

import json
import re
from collections.abc import Sequence

from contextpilot.clients.retry import TryAgain
from contextpilot.errors import UserError
from contextpilot.files import CONFIG_DIR, read_text
from contextpilot.grading.rubric import GUIDED

_FIELDS = ("question", "truth", "answer")
_WITH_RULE = "{}\n\nA rule for this question, which overrides the others: {} Give your verdict in the form asked for."
_ANY_TRUTH = "The reference is a list of acceptable answers. A candidate that gives any one of them is correct."
# A word in braces, unless it is the argument of a LaTeX command.
_PLACEHOLDER = re.compile(r"\\[A-Za-z]+\{|\{([a-z_]+)\}")
_BOXED = re.compile(r"boxed(?=\s*\{)", re.IGNORECASE)
# The starts of tags and control tokens (`</think>`, `<|im_end|>`, `[/INST]`), and the line ends that JSON lets through.
_MARKUP = re.compile(r"<(?=[^\s\d=])|\[(?=/?[A-Z_]{3,}\])|[\x85\u2028\u2029]")
_BOX_OPENING = re.compile(r"boxed\s*\{")
# Up to the box's closing brace, over two levels of commands such as \textbf{\text{...}}.
_BOX_CONTENT = re.compile(r"(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*+\}")
_DECORATION = re.compile(r"\\(?:text[a-z]*|math[a-z]+|bf|rm|displaystyle)|[\s\\{}*_$`'\".,;!]")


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

    def fill(self, question: str, truths: Sequence[str], answer: str, rubric: str = "") -> str:
        """Return the prompt for one answer. Several truths become a JSON list, with a rule that any of them will do."""
        listed = ", ".join(map(_quote, truths))
        texts = {
            "question": _quote(question),
            "truth": listed if len(truths) == 1 else f"[{listed}]",
            "answer": _quote(answer),
        }
        # In one pass, so that a placeholder within a text stays text.
        prompt = _PLACEHOLDER.sub(lambda match: texts.get(match[1], match[0]), self._template)
        if len(truths) > 1:
            prompt = _WITH_RULE.format(prompt, _ANY_TRUTH)
        if rubric in self._guidance:
            prompt = _WITH_RULE.format(prompt, self._guidance[rubric])
        return prompt


def read_verdict(reply: str) -> bool:
    """Return the verdict in the reply's last box, or raise `TryAgain`. Earlier boxes, and reasoning, are drafts."""
    conclusion = reply.rpartition("</think>")[2]
    _, *boxes = _BOX_OPENING.split(conclusion)
    content = _BOX_CONTENT.match(boxes[-1]) if boxes and "<think>" not in conclusion else None
    word = _DECORATION.sub("", content[0]).lower() if content else ""
    if word not in ("true", "false"):
        raise TryAgain(r"its reply has no \boxed{True} or \boxed{False} as its last box, after any reasoning")
    return word == "true"


def _quote(text: str) -> str:
    r"""A JSON string that holds no verdict, whether a judge repeats it as it stands or decoded.

    `\boxed` becomes LaTeX's other box, `\fbox`. That is done twice, since JSON writes a backspace as `\b`.
    """
    quoted = _BOXED.sub("fbox", json.dumps(_BOXED.sub("fbox", text), ensure_ascii=False))
    return _MARKUP.sub(lambda match: f"\\u{ord(match[0]):04x}", quoted)
