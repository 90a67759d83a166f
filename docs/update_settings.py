"""Writes the table at the end of docs/settings.md from the settings' own descriptions."""

import json
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from contextpilot.settings import Settings
from contextpilot.settings.loading import environment

PAGE = Path(__file__).with_name("settings.md")
_HEAD = "| key, variable | default | meaning |\n| --- | --- | --- |\n"


def updated_page() -> str:
    return PAGE.read_text().partition(_HEAD)[0] + _HEAD + "".join(_rows(Settings(), "contextpilot"))


def _rows(section: BaseModel, prefix: str) -> Iterator[str]:
    tables = [table for name, table in vars(environment).items() if name.isupper() and isinstance(table, dict)]
    for name, field in type(section).model_fields.items():
        key, value = f"{prefix}.{name}", getattr(section, name)
        if isinstance(value, BaseModel):
            yield from _rows(value, key)
            continue
        variables = {
            f"`{variable}`": None for table in tables for variable, (known, _) in table.items() if known == key
        }
        names = ", ".join([f"`{key.partition('.')[2]}`", *variables])
        cells = (names, f"`{json.dumps(value)}`", field.description)
        yield f"| {' | '.join(map(str, cells))} |\n"


if __name__ == "__main__":
    PAGE.write_text(updated_page())
