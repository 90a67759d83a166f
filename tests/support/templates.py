"""The real chat templates, from the trl wheel that sh/install_chat_templates.sh unpacks.

trl must not be installed in .venv: verl imports any trl that it finds, and fails on this one.
"""

from pathlib import Path

_FOLDER = Path(__file__).parents[2] / ".runtime" / "trl" / "trl" / "chat_templates"


def real_template(name):
    return (_FOLDER / f"{name}.jinja").read_text()
