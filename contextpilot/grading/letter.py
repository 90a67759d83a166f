"""Multiple choice: which options an answer picks.

An answer picks the labels that it announces ("the answer is B") or opens with ("B. Paris"). Picks that disagree, a
hedge and a negation pick nothing. `letter_phrases` has the wording. Each step reads the text once, or looks back a
fixed distance, so the time is linear in the answer's length.
"""

import re
import unicodedata
from typing import NamedTuple

from contextpilot.grading import letter_phrases as phrases

_LOOK_BACK = 80


class _Pick(NamedTuple):
    letters: frozenset[str]
    start: int
    end: int
    is_hedged: bool = False


def is_letter(truth: str, last: str = "D") -> bool:
    letter = truth.strip().upper()
    return len(letter) == 1 and "A" <= letter <= last


def chosen_letter(answer: str, last: str = "D") -> str | None:
    """Return the one option up to `last` that the answer picks, or None if it picks none or several."""
    letters = chosen_letters(answer, last)
    return min(letters) if len(letters) == 1 else None


def chosen_letters(answer: str, last: str) -> frozenset[str]:
    """Return the options up to `last` that the answer picks, in upper case."""
    text = _plain(answer)
    picks = _announced_picks(text, last)
    opening = _read_pick(text, 0, last, is_announced=False)
    if opening and not picks:
        picks = [_with_listed_options(text, opening, len(text), last)]
    elif opening and not _is_deliberation(text, opening, picks[0].start):
        picks.insert(0, opening)
    if len({pick.letters for pick in picks}) != 1 or any(pick.is_hedged for pick in picks):
        return frozenset()
    return frozenset() if _wavers(text, picks[-1], last) else picks[-1].letters


def listed_letters(answer: str, last: str) -> frozenset[str]:
    """Return the options of an answer that ends in a list of letters, as "A, C" does and "AC power" does not."""
    text = _plain(answer)
    announced = _announced_picks(text, last)
    pick = announced[-1] if announced else _read_pick(text, 0, last, is_announced=False)
    if pick is None or any(map(str.isalnum, text[pick.end :])):
        return frozenset()
    return chosen_letters(answer, last)


def _plain(answer: str) -> str:
    """Drop reasoning and markup, and shrink white space. A box or an <answer> tag becomes the word "answer:"."""
    text = unicodedata.normalize("NFKC", answer.rpartition("</think>")[2]).replace("’", "'")
    text = phrases.ANSWER_MARKUP.sub(" answer: ", text)
    text = phrases.MARKUP.sub("", phrases.LATEX_SPACE.sub(" ", text).replace("</answer>", "\n"))
    lines = (" ".join(line.split()).lstrip("-•#> ") for line in text.splitlines())
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def _announced_picks(text: str, last: str) -> list[_Pick]:
    starts = {match.end() for pattern in phrases.ANNOUNCEMENTS for match in pattern.finditer(text)}
    picks: list[_Pick] = []
    for start in sorted(starts):
        before = text[max(0, start - _LOOK_BACK) : start]
        if (picks and start < picks[-1].end) or phrases.UNASSERTED.search(before):
            continue
        pick = _read_pick(text, start, last, is_announced=True)
        if pick:
            picks.append(pick)
    stops = [*(pick.start for pick in picks), len(text)][1:]
    return [_with_listed_options(text, pick, stop, last) for pick, stop in zip(picks, stops, strict=True)]


def _read_pick(text: str, start: int, last: str, *, is_announced: bool) -> _Pick | None:
    """Read the labels at `start`: "B", "(B)", "A, C", "A or C" or "AC"."""
    run = phrases.RUN.match(text, start)
    if run and len(set(run[1])) == len(run[1]) and max(run[1]) <= last:
        is_picked = phrases.AFTER_LABEL.match(text, run.end()) and not phrases.REJECTED.match(text, run.end())
        return _Pick(frozenset(run[1]), run.start(1), run.end(), _is_hedged(text, run.end())) if is_picked else None
    first = phrases.LABEL.match(text, start)
    if not first or _letter(first) > last:
        return None
    labels = _without_rejected(text, [first, *_further_labels(text, first, last)])
    end = labels[-1].end()
    is_label = _is_label(text, first) if is_announced else first["bracketed"] or phrases.AFTER_LABEL.match(text, end)
    if not is_label or phrases.REJECTED.match(text, end):
        return None
    has_alternative = any(phrases.ALTERNATIVE.search(label[0]) for label in labels[1:])
    return _Pick(frozenset(map(_letter, labels)), first.start("label"), end, has_alternative or _is_hedged(text, end))


def _is_hedged(text: str, end: int) -> bool:
    return bool(phrases.HEDGE.match(text, end))


def _further_labels(text: str, first: re.Match[str], last: str) -> list[re.Match[str]]:
    labels = [first]
    while True:
        label = phrases.NEXT_LABEL.match(text, labels[-1].end())
        if not label or _letter(label) > last:
            break
        # After "and" or "or" a capital A is no article.
        if not (_is_label(text, label) or (label["bare"] == "A" and re.search("and|or", label["link"] or ""))):
            break
        # With no comma or "and" before it, a letter that leads on to words starts a sentence or the option's text.
        if not label["link"] and not phrases.ROW_GOES_ON.match(text, label.end()):
            break
        labels.append(label)
    if len(labels) > 1 and not labels[1]["link"] and (first["bracketed"] or text[first.end()] in ".):"):
        # The option's own text may be letters, as in "(A) B, D" and "(A) C".
        is_unlike_first = bool(first["bracketed"]) and not labels[1]["bracketed"]
        if is_unlike_first or any(label["link"] for label in labels[2:]):
            return []
    return labels[1:]


def _without_rejected(text: str, labels: list[re.Match[str]]) -> list[re.Match[str]]:
    """Drop the labels that start a clause of their own: from "B, A and C are wrong" keep B."""
    end = labels[-1].end()
    if len(labels) == 1 or not phrases.VERB.match(text, end) or phrases.AFFIRMED.match(text, end):
        return labels
    is_plural = len(labels) > 2 and labels[-1]["link"] not in (", ", "; ")
    return labels[: -2 if is_plural else -1]


def _is_label(text: str, label: re.Match[str]) -> bool:
    """Tell a label from a word, as in "A cat", "I think" and "a boat"."""
    bare = label["bare"]
    if not bare or (bare.isupper() and bare not in "AI"):
        return True
    follows = phrases.AFTER_CAPITAL_A if bare.isupper() else phrases.AFTER_LIST_ITEM
    return bool(follows.match(text, label.end()))


def _with_listed_options(text: str, pick: _Pick, stop: int, last: str) -> _Pick:
    """Add the options that follow a pick with their own text, as in "A. Oslo, C. Paris", or one to a line."""
    rest = text[pick.end : stop]
    own_text = phrases.OPTION_TEXT_END.split(rest, maxsplit=1)[0]
    listed = list(phrases.OPTION_IN_LINE.finditer(own_text))
    first_line = rest.partition("\n")[0]
    starts_line = text[pick.start - 1 : pick.start] in ("", "\n")
    if starts_line and any(map(str.isalnum, first_line)):
        listing = phrases.EXPLANATION.split(rest, maxsplit=1)[0] if not phrases.CRITICISM.search(first_line) else rest
        listed += phrases.OPTION_ON_LINE.finditer(listing)
    letters = {_letter(option) for option in listed}
    return pick._replace(letters=pick.letters | {letter for letter in letters if letter <= last})


def _is_deliberation(text: str, opening: _Pick, announced_at: int) -> bool:
    """Whether the opening label only starts a discussion of the options, which an announcement then settles."""
    between = text[opening.end : announced_at]
    return opening.is_hedged or bool(phrases.CRITICISM.search(between) or phrases.MENTIONED_OPTION.search(between))


def _wavers(text: str, pick: _Pick, last: str) -> bool:
    """Whether the text after the last pick takes it back, or offers another option too."""
    if any(match["bare"] in pick.letters for match in phrases.RETRACTION.finditer(text, pick.end)):
        return True
    for pattern in phrases.RIVALS:
        for rival in pattern.finditer(text, pick.end):
            letter = _letter(rival)
            if letter > last or letter in pick.letters or not _is_label(text, rival):
                continue
            # "Vitamin A or C" and "not A or C" offer nothing.
            if not phrases.NO_OFFER.search(text[max(pick.end, rival.start() - _LOOK_BACK) : rival.start()]):
                return True
    return False


def _letter(label: re.Match[str]) -> str:
    return (label["bracketed"] or label["bare"]).upper()
