"""Dates in free text, in one spelling, so that "3 May 2021" and "2021-05-03" are the same time."""

import re

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"\b(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_YEAR = r"(?<!\d)(?P<year>[12]\d{3})(?!\d)"
_DAY = r"(?<!\d)(?P<day>\d{1,2})(?!\d)(?:st|nd|rd|th)?"
# The most precise first: what one form has matched, the later ones do not see.
_FORMS = tuple(
    re.compile(form, re.ASCII)
    for form in (
        rf"{_YEAR}[-/年](?P<month>0?[1-9]|1[0-2])(?!\d)(?:[-/月]{_DAY})?",
        rf"{_DAY} (?:of )?{_MONTH},? {_YEAR}",
        rf"{_MONTH} {_DAY},? {_YEAR}",
        rf"{_MONTH},? {_YEAR}",
        _YEAR,
    )
)


def find_dates(text: str) -> set[str]:
    """Each date as `2021`, `2021-05` or `2021-05-03`."""
    text = " ".join(text.lower().split())
    dates = set()
    for form in _FORMS:
        for match in form.finditer(text):
            parts = (match.groupdict().get(name) for name in ("year", "month", "day"))
            dates.add("-".join(f"{_number(part):02}" for part in parts if part))
        text = form.sub("|", text)
    return dates


def _number(part: str) -> int:
    return int(part) if part.isdigit() else _MONTHS.index(part[:3]) + 1
