"""What all layouts share: lenient keys, the fields that they produce, and how a bad row is described."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, ClassVar, Self

from pydantic import AliasChoices, BaseModel, Field, ValidationError, model_validator

from contextpilot.errors import UserError
from contextpilot.tasks.layouts.values import is_unset, unpack

_WORD_BREAKS = re.compile(r"[\s\ufeff\u200b]|(?<=.)[_-]")  # `_id` is not `id`.
_ROLES = ("question", "answer", "document")
_EXPECTED = {"model_type": "an object", "dict_type": "an object", "list_type": "a list"}
_SHOWN_FAULTS = 5


@dataclass(frozen=True)
class TaskFields:
    """A task as its row gives it. Either `document` is the text, or `document_path` names its file."""

    question: str
    answers: tuple[str, ...]
    document: str = ""
    document_path: str = ""
    id: str = ""
    source: str = ""
    category: str = ""
    rubric: str = ""
    evidence: tuple[str, ...] = ()
    literal: Mapping[str, str] = field(default_factory=dict)
    """The `id`, `question`, `answer` or `document` at face value, where the layout knows better: the question without
    its options, say. Derived ids and stored runs rest on these, so a layout that reads better fills this in."""


@lru_cache(maxsize=1024)
def plain_key(key: str) -> str:
    """Fold a key, so that `document_path`, ` Document Path` and `documentPath` are the same."""
    return _WORD_BREAKS.sub("", key.strip().casefold())


def first_of(*keys: str, **default: Any) -> Any:
    """Declare a field that takes the first of these keys that is set."""
    return Field(validation_alias=AliasChoices(*keys), **default)


class Lenient(BaseModel, defer_build=True):
    """A model whose keys match in any case and spacing. A null field counts as absent, as in parquet it must."""

    @classmethod
    @cache
    def aliases(cls) -> dict[str, list[str]]:
        """The keys that each field takes, in order of preference."""
        declared = {name: info.validation_alias for name, info in cls.model_fields.items()}
        return {name: list(map(str, getattr(alias, "choices", [name]))) for name, alias in declared.items()}

    @model_validator(mode="before")
    @classmethod
    def _match_keys(cls, row: Any) -> Any:
        row = {} if is_unset(row) else unpack(row)
        if not isinstance(row, dict):
            return row or {}
        spellings: dict[str, dict[str, Any]] = {}
        for key, value in row.items():
            if isinstance(value, str) or not is_unset(value):
                spellings.setdefault(plain_key(key), {})[key] = value
        matched: dict[str, Any] = {}
        outdone: set[str] = set()
        for keys in cls.aliases().values():
            given = {key: _agreed(spellings[plain_key(key)]) for key in keys if plain_key(key) in spellings}
            blank = {key for key, value in given.items() if is_unset(value)}
            matched |= given
            # A blank is kept only where nothing else is given, to be named as empty.
            outdone |= blank if len(blank) < len(given) else set()
        return {key: value for key, value in matched.items() if key not in outdone}

    @classmethod
    def parse(cls, row: Any) -> Self:
        try:
            return cls.model_validate(row)
        except ValidationError as error:
            faults = dict.fromkeys(cls._describe(fault) for fault in error.errors()[:_SHOWN_FAULTS])
            raise UserError(" Also: ".join(faults)) from error

    @classmethod
    def _describe(cls, fault: Mapping[str, Any]) -> str:
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"]).lstrip(".")
        role = next((role for role in _ROLES if path in cls.aliases().get(role, ())), None)
        if role and fault["type"] == "missing":
            return f"the {role} is missing: give {' or '.join(f'`{key}`' for key in cls.aliases()[role][:2])}."
        if fault["type"] == "missing":
            cause = "is missing."
        elif fault["type"] in _EXPECTED:
            cause = f"must be {_EXPECTED[fault['type']]}, not {type(fault['input']).__name__}."
        else:
            cause = str(fault.get("ctx", {}).get("error", f"is not valid: {fault['msg']}."))
        return f"the {role} (`{path}`) {cause}" if role else f"`{path}` {cause}" if path else cause


def _agreed(spelt: dict[str, Any]) -> Any:
    """Return the value that several spellings of one key hold. They must agree where they are set."""
    keys = [key for key, value in spelt.items() if not is_unset(value)] or list(spelt)[:1]
    for key in keys[1:]:
        if spelt[key] != spelt[keys[0]]:
            raise ValueError(
                f"the keys {keys[0][:60]!r} and {key[:60]!r} differ only in case or spacing, "
                "and hold different values. Keep one."
            )
    return spelt[keys[0]]


class Layout(Lenient):
    """One way to write a task as a row."""

    NAME: ClassVar[str]
    TELLING: ClassVar[list[set[str]]]
    """A row is in this layout if it has all the keys of one of these sets. Keep them small, so that a row which
    lacks another key is told which."""

    @classmethod
    def has_telling_keys(cls, row: dict[str, Any]) -> bool:
        return any(row.keys() >= set(map(plain_key, keys)) for keys in cls.TELLING)

    @classmethod
    def fits(cls, row: dict[str, Any]) -> bool:
        """Whether a row is in this layout. `row` has the fields that are set, by their plain keys."""
        return cls.has_telling_keys(row)

    def fields(self) -> TaskFields:
        """Build the task. A row that makes none is a UserError."""
        raise NotImplementedError
