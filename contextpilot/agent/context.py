"""The context: an episode's history, edits, notes and memories. It is immutable, so a branch needs no copy."""

from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from typing import Any, Literal

from immutabledict import immutabledict

from contextpilot.agent.arguments import Arguments, FreeText, Text
from contextpilot.messages import Message

QUESTION_ID = 1

EditKind = Literal["deleted", "truncated", "summarized", "compressed"]


@dataclass(frozen=True)
class Edit:
    kind: EditKind
    text: str = ""


@dataclass(frozen=True)
class Note:
    summary: str
    content: str


class Relation(Arguments):
    source: Text
    target: Text
    relation: FreeText = ""
    description: FreeText = ""
    evidence: FreeText = ""


@dataclass(frozen=True)
class Memory(Note):
    # One text for each write, kept apart because each may be JSON or free text.
    entities: tuple[str, ...] = ()
    episodes: tuple[str, ...] = ()
    relations: tuple[Relation, ...] = ()
    chunk_ids: tuple[int, ...] = ()
    msg_ids: tuple[int, ...] = ()


class Stage(IntEnum):
    """The stages of gating, in order."""

    ANALYZE = auto()
    FIRST_PLAN = auto()
    INDEX = auto()
    SEARCH = auto()
    PLAN = auto()
    READ = auto()
    WRITE = auto()
    CLEAN = auto()
    RECALL = auto()
    CHOOSE = auto()


@dataclass(frozen=True)
class Progress:
    """How far the agent is in gating's order."""

    stage: Stage = Stage.ANALYZE
    to_clean: tuple[int, ...] = ()
    """This cycle's search and read results, and its writing turn."""
    edits: int = 0
    """Edits that the agent has made in this cycle's cleanup stage."""
    empty_searches: int = 0


@dataclass(frozen=True)
class Context:
    history: tuple[Message, ...]
    """Every message as first written. A message's position is its `msg_id`."""
    edits: immutabledict[int, Edit] = field(default_factory=immutabledict)
    notes: immutabledict[str, Note] = field(default_factory=immutabledict)
    memories: immutabledict[str, Memory] = field(default_factory=immutabledict)
    indexed: bool = False
    scanning: bool = False
    scan_cursor: int = 0
    """The chunk that a scan reads next."""
    read_ids: tuple[int, ...] = ()
    """The results of chunk reads, oldest first."""
    disposable_ids: tuple[int, ...] = ()
    """The results that a forced cleanup may delete."""
    last_tool: str = ""
    streak: int = 0
    """Calls in a row to `last_tool`."""
    progress: Progress = Progress()
    """Changes only under gating."""
    extras: immutabledict[str, Any] = field(default_factory=immutabledict)
    """State of custom tools. Branches share the values, so they must be immutable."""

    def with_messages(self, *messages: Message) -> "Context":
        return replace(self, history=self.history + messages)

    def with_edit(self, msg_id: int, edit: Edit) -> "Context":
        return replace(self, edits=self.edits.set(msg_id, edit))

    def with_extra(self, key: str, value: Any) -> "Context":
        return replace(self, extras=self.extras.set(key, value))

    def is_deleted(self, msg_id: int) -> bool:
        return msg_id in self.edits and self.edits[msg_id].kind == "deleted"
