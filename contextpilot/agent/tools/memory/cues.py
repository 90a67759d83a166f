"""Extracts the entities, times and facets that a memory names, whether in free text or in JSON."""

import re
import unicodedata
from dataclasses import dataclass, field
from typing import Any

from contextpilot.agent.arguments import unpack
from contextpilot.agent.context import Memory
from contextpilot.agent.tools.memory.dates import find_dates

_NAME_KEYS = {"name", "entity", "entities", "aliases", "participants"}
_TIME_KEYS = {"time", "times", "timestamp", "date", "when", "year"}
_FACET_KEYS = {"facet", "facets", "tags", "topic", "topics"}

_BRACKETED = re.compile(r"\(([^()]*)\)")
_HASHTAG = re.compile(r"(?<!\w)#(\w+)")
_DESCRIPTION = re.compile(r"(?::| [-–—] )[^;\n]*")
_SEPARATOR = re.compile(r"[,;\n、]")


@dataclass
class Cues:
    entities: set[str] = field(default_factory=set)
    times: set[str] = field(default_factory=set)
    facets: set[str] = field(default_factory=set)


def normalize(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).strip(" .。-*•\"'[]{}")


def cues_of(memory: Memory) -> Cues:
    cues = Cues()
    for text in memory.entities:
        parsed = unpack(text)
        if isinstance(parsed, str):
            _read_entity_list(parsed, cues)
        else:
            _read_entities(parsed, cues)
    for text in memory.episodes:
        _read_episodes(unpack(text), cues)
    return Cues(cues.entities - {""}, cues.times - {""}, cues.facets - {""})


def _read_entity_list(text: str, cues: Cues) -> None:
    """Read "Ada (engineer), Bo; Cy: a description, with commas"."""
    text = unicodedata.normalize("NFKC", text)
    for labels in _BRACKETED.findall(text) + _HASHTAG.findall(text):
        cues.facets.update(map(normalize, _SEPARATOR.split(labels)))
    for pattern in (_BRACKETED, _HASHTAG, _DESCRIPTION):
        text = pattern.sub("", text)
    cues.entities.update(map(normalize, _SEPARATOR.split(text)))


def _read_entities(value: Any, cues: Cues) -> None:
    if isinstance(value, list):
        for item in value:
            _read_entities(item, cues)
    elif not isinstance(value, dict):
        cues.entities.update(map(normalize, _scalars(value)))
    elif _NAME_KEYS.isdisjoint(key.casefold() for key in value):
        for key, item in value.items():
            if isinstance(item, list):  # {"people": ["Ada", "Bo"]}
                _read_entities(item, cues)
            else:  # {"Ada": "an engineer"}
                cues.entities.add(normalize(key))
                if isinstance(item, dict):
                    _read_fields(item, cues)
    else:
        _read_fields(value, cues)


def _read_episodes(value: Any, cues: Cues) -> None:
    if isinstance(value, str):
        cues.times.update(find_dates(value))
        cues.facets.update(map(normalize, _HASHTAG.findall(value)))
    elif isinstance(value, list):
        for item in value:
            _read_episodes(item, cues)
    elif isinstance(value, dict):
        _read_fields(value, cues)
        _read_episodes([*value, *value.values()], cues)


def _read_fields(fields: dict[str, Any], cues: Cues) -> None:
    for key, value in fields.items():
        if key.casefold() in _NAME_KEYS:
            _read_entities(value, cues)
        elif key.casefold() in _FACET_KEYS:
            cues.facets.update(map(normalize, _scalars(value)))
        elif key.casefold() in _TIME_KEYS:
            for time in _scalars(value):
                cues.times.update(find_dates(time) or {normalize(time)})


def _scalars(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [str(item) for item in items if isinstance(item, str | int | float)]
