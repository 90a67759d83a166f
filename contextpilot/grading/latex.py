"""Turns the LaTeX that models wrap a short answer in into plain text."""

import re

# Dollars pair as in Markdown, so "$5 to $10" holds no formula.
_FORMULA = re.compile(r"^\$\$?([^$]+)\$\$?\.?$|(?<!\\)\$\$?(?![ $])((?:\\\$|[^$]){1,200}?)(?<![ \\])\$\$?(?!\d)")
_GROUP = r"(\{(?:[^{}]|\{[^{}]{1,80}\}){1,80}\}|\d)"
_SUM = re.compile(r"\w\}* ?[+-]")
_FRACTION = re.compile(rf"(?:(?<=\d)())?\\[dt]?frac ?{_GROUP} ?{_GROUP}")
_DEGREES = re.compile(r"\^ ?\{?\\circ\}?")
_COMMAND = re.compile(r"\\([A-Za-z]+|.)")
_LAYOUT = re.compile(
    r"boxed|fbox|text(?:bf|it|rm|tt)?|math(?:rm|bf|it|sf)|mbox|bf|rm|displaystyle|left|right|[()\[\]!]"
)
_SYMBOLS = {
    **dict.fromkeys([",", ";", ":", " ", "quad", "qquad"], " "),
    **{"times": "×", "cdot": "×", "div": "÷", "pm": "±", "sqrt": "√", "infty": "∞", "degree": "°", "approx": "≈"},
    **{"le": "≤", "leq": "≤", "ge": "≥", "geq": "≥", "ne": "≠", "neq": "≠", "lt": "<", "gt": ">"},
    **{"alpha": "α", "beta": "β", "gamma": "γ", "delta": "δ", "theta": "θ", "lambda": "λ", "mu": "μ", "pi": "π"},
    **{"sigma": "σ", "omega": "ω", "Delta": "Δ", "Omega": "Ω"},
}


def without_latex(text: str) -> str:
    plain = _FORMULA.sub(lambda formula: formula[1] or formula[2], text)
    if plain == text and "\\" not in text and "^{" not in text and "{,}" not in text:
        return text
    plain = _FRACTION.sub(_fraction, _DEGREES.sub("°", plain.replace("~", " ")))
    return _COMMAND.sub(_symbol, plain).replace("{", "").replace("}", "")


def _fraction(match: re.Match[str]) -> str:
    # A space keeps 1\frac{1}{2} from becoming 11/2.
    space = "" if match[1] is None else " "
    numerator, denominator = (f"({part})" if _SUM.search(part) else part for part in (match[2], match[3]))
    return f"{space}{numerator}/{denominator}"


def _symbol(command: re.Match[str]) -> str:
    name = command[1]
    return "" if _LAYOUT.fullmatch(name) else _SYMBOLS.get(name, name)
