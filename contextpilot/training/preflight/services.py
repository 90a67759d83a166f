"""The keys, and a small real request to each service that the run would use."""

import asyncio

from contextpilot.checklist import Checklist, refuse_any
from contextpilot.clients.keys import Keys
from contextpilot.rollout.services import service_problems
from contextpilot.settings import Settings


def check_services(checks: Checklist, settings: Settings, *, judge: bool, from_here: bool) -> Keys:
    """A cluster's services are not asked `from_here`, since only its agent nodes need to reach them."""
    keys = checks.run("the keys", Keys.from_environment)
    if not checks.valid("contextpilot.grader"):
        judge = False
    has_judge = settings.grader != "exact" and settings.judge.base_url and settings.judge.model
    services = {
        "search": ("the search server", settings.search.on_server),
        "judge": ("the judge", judge and has_judge),
        "compression": ("the compressor", settings.compression.backend != "extractive"),
        "embeddings": ("the embeddings endpoint", settings.embeddings.base_url),
    }
    for section, (name, _) in services.items():
        if not checks.valid(f"contextpilot.{section}"):
            checks.skip(name)  # Its defaults stand in, and they name no service.
    if from_here and (in_use := [name for name, used in services.values() if used]):
        checks.run(f"a request to {' and '.join(in_use)}", _probe, settings, keys, judge)
    elif not checks.valid("trainer.nnodes"):
        checks.skip("the services")
    return keys


def _probe(settings: Settings, keys: Keys, judge: bool) -> None:
    refuse_any(asyncio.run(service_problems(settings, keys, judge=judge)))
