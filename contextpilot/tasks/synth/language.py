"""The sentences and questions of generated tasks, and how to read them back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


NAMES = _words("""
    Ada Alan Alice Amir Anna Arlo Bea Ben Boris Bruno Carla Chen Clara Cole Dana Dara Diego Dora Edith Eli Elsa Emil
    Farah Felix Fiona Frank Gina Glen Greta Gus Hana Hugo Ida Igor Iris Ivan Jana Joel Jon Julia Kai Karl Kira Lars
    Lena Leo Lucy Mara Max Mila Nadia Nico Nina Noah Olga Omar Oscar Paul Petra Rosa Sam Tara Vera Yuri
""")
THINGS = _words("""
    Acorn Anchor Apple Arrow Badge Basket Bell Button Candle Castle Cherry Clock Comet Compass Crown Drum Eagle Ember
    Feather Flute Fox Globe Hammer Harp Helmet Honey Island Jacket Kettle Kite Ladder Lamp Lemon Lion Magnet Maple
    Marble Mirror Needle Olive Otter Pearl Pepper Piano Pillow Quartz Rabbit Ribbon Rocket Saddle Shell Spoon Stamp
    Tiger Torch Trumpet Tulip Velvet Violin Wagon Walnut Whale Willow Zebra
""")
ADJECTIVES = _words("old quiet narrow distant pale busy cold green broken hidden wide early")
NOUNS = _words("river mill road market garden tower bridge harbour field village forest meadow")
VERBS = _words("waits sleeps shines fades stands turns rests wakes")
ADVERBS = _words("today again nearby alone outside slowly there still")

PASSWORD, KEEPSAKE = "password", "keepsake"
LINKS = ("mentor", "partner")

_FACT = re.compile(r"([A-Z][a-z]+) (has the|now has) ([a-z]+) ([A-Z][a-z]+)\.")
_SINGLE = re.compile(rf"What is ((?:the (?:{'|'.join((PASSWORD, *LINKS))}) of )+)([A-Z][a-z]+)\?")
_GATHER = re.compile(rf"What are the {KEEPSAKE}s of ([A-Z][a-z]+), in order\?")


@dataclass(frozen=True)
class Fact:
    subject: str
    relation: str
    value: str
    corrects: bool = False

    def __str__(self) -> str:
        """Five words, like every other sentence, so that even tiny chunks end between sentences."""
        return f"{self.subject} {'now has' if self.corrects else 'has the'} {self.relation} {self.value}."


@dataclass(frozen=True)
class SynthQuestion:
    """Follow `relations` in turn, starting from `subject`."""

    subject: str
    relations: Sequence[str]

    @property
    def gathers(self) -> bool:
        return self.relations[-1] == KEEPSAKE

    def __str__(self) -> str:
        if self.gathers:
            return f"What are the {KEEPSAKE}s of {self.subject}, in order?"
        return f"What is {''.join(f'the {relation} of ' for relation in reversed(self.relations))}{self.subject}?"


def read_facts(text: str) -> list[Fact]:
    return [Fact(subject, relation, value, verb == "now has") for subject, verb, relation, value in _FACT.findall(text)]


def read_question(text: str) -> SynthQuestion | None:
    """The generated question that `text` starts with, if any."""
    if match := _GATHER.match(text):
        return SynthQuestion(match[1], (KEEPSAKE,))
    if match := _SINGLE.match(text):
        return SynthQuestion(match[2], tuple(reversed(match[1].split()[1::3])))
    return None


def list_answer(values: Sequence[str]) -> str:
    return ", ".join(values)
