"""Tells a light install how to become a full one."""

import importlib.util
import json
import shlex
from urllib.parse import unquote, urlsplit

from contextpilot.errors import UserError


def require_training_extra(work: str, *modules: str) -> None:
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise UserError(f"{work} needs {' and '.join(missing)}, from the `train` extra. {_how_to_install()}")


def _how_to_install() -> str:
    """Return the pip command. The project is on no index, so it names where this copy came from."""
    from importlib import metadata

    from contextpilot.settings.loading.secrets import redact

    try:
        origin = json.loads(metadata.distribution("contextpilot").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        origin = {}
    if not (url := redact(origin.get("url"))):
        return "In the project's folder, run: pip install '.[train]'"
    if origin.get("dir_info", {}).get("editable"):
        return f"Run: pip install -e {shlex.quote(unquote(urlsplit(url).path) + '[train]')}"
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"Run: pip install {shlex.quote(f'contextpilot[train] @ {url}')}"
