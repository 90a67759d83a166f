"""An agent manager whose policy is away for one query of step 1, and for all of step 2 and of step 4 onward."""

from unittest import mock

from contextpilot.errors import ServiceError
from contextpilot.training.manager import AgentManager
from contextpilot.training.worker import AgentWorker


class Away:
    async def complete(self, request):
        raise ServiceError("policy", "switched off")


class OutageWorker(AgentWorker):
    def policy_for(self, query, sampling):
        works = query.step == 3 or (query.step, query.index) == (1, 1)
        return super().policy_for(query, sampling) if works else Away()


class OutageManager(AgentManager):
    def __init__(self, *arguments):
        with mock.patch("contextpilot.training.manager.AgentWorker", OutageWorker):
            super().__init__(*arguments)
