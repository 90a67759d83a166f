"""The name of a task's folder: its id wherever that is safe, on any disk."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable

_ORDINARY = re.compile(r"\w[\w .,+=@-]*(?<![ .])")
# What the commands write beside the tasks' folders. Their hidden files start with a dot, as no ordinary id does.
_RESERVED = re.compile(r"(run|run\.tasks|run\.tokenizer|summary|selected|evaluation)\.(json|jsonl|csv|parquet)")
_LONGEST_BYTES = 200
_HINT_CHARS = 32


def name_folders(ids: Iterable[str], taken: Iterable[str]) -> dict[str, str]:
    """A name for each new id, apart from the others and from those `taken` even where a disk ignores case."""
    used = set(map(_folded, taken))
    names = {}
    # Sorted, so that which of two like ids keeps its name depends on no file's or shard's order.
    for task_id in sorted(ids):
        plain = _ORDINARY.fullmatch(task_id) and len(task_id.encode()) <= _LONGEST_BYTES
        is_free = _folded(task_id) not in used and not _RESERVED.fullmatch(_folded(task_id))
        names[task_id] = task_id if plain and is_free else _escaped(task_id)
        used.add(_folded(names[task_id]))
    return names


def is_name_of(name: str, task_id: str) -> bool:
    return name == _escaped(task_id) or (name == task_id and bool(_ORDINARY.fullmatch(name)))


def _escaped(task_id: str) -> str:
    """A safe name for any id. No ordinary id has a tilde, so none can clash with it."""
    hint = re.sub(r"[^A-Za-z0-9]", "_", task_id[:_HINT_CHARS])
    return f"{hint}~{hashlib.sha256(task_id.encode(errors='surrogatepass')).hexdigest()[:16]}"


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", name).casefold())
