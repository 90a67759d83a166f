"""Reads an offline wandb run back from its .wandb file, which is in LevelDB's log format."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

from contextpilot.training.tracker import STEP

_FILE_HEADER, _BLOCK, _CHUNK = 7, 32768, struct.Struct("<IHB")
_WHOLE, _LAST = 1, 4


@dataclass
class Launch:
    folder: Path
    records: list

    def of_kind(self, kind):
        return [getattr(record, kind) for record in self.records if record.HasField(kind)]

    @property
    def run(self):
        return self.of_kind("run")[0]

    @property
    def rows(self):
        """The parts of a table stand under `name.part`."""
        return [
            {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in history.item}
            for history in self.of_kind("history")
        ]

    def curve(self, name):
        return [(row[STEP], row[name]) for row in self.rows if name in row]

    def tables(self, name):
        """By step, each as a list of rows."""
        files = {step: self.folder / "files" / path for step, path in self.curve(f"{name}.path")}
        stored = {step: json.loads(path.read_text()) for step, path in files.items()}
        return {
            step: [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
            for step, table in stored.items()
        }


def launches(monitor):
    """In the order in which they began."""
    found = [Launch(log.parent, list(_records(log))) for log in monitor.glob("wandb/offline-run-*/*.wandb")]
    return sorted(found, key=lambda launch: launch.run.start_time.ToNanoseconds())


def _records(log):
    """Up to where a kill cut the file off."""
    data, place, record = log.read_bytes(), _FILE_HEADER, b""
    assert data.startswith(b":W&B")
    while place + _CHUNK.size <= len(data):
        _, length, kind = _CHUNK.unpack_from(data, place)
        place += _CHUNK.size + length
        if place > len(data):
            return
        record += data[place - length : place]
        if kind in (_WHOLE, _LAST):
            yield Record.FromString(record)
            record = b""
        if (left := -place % _BLOCK) < _CHUNK.size:
            place += left
