"""The agent, a policy and the services, open for episodes outside training."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

from contextpilot.agent.agent import Agent
from contextpilot.clients.keys import Keys
from contextpilot.policy.policy import Policy
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.query import QueryRunner
from contextpilot.rollout.services import Services
from contextpilot.serving.opening import open_policy
from contextpilot.settings import Settings


@dataclass(frozen=True)
class Session:
    renderer: Renderer
    policy: Policy
    services: Services
    runner: QueryRunner


@asynccontextmanager
async def open_session(settings: Settings, keys: Keys, agent: Agent, renderer: Renderer) -> AsyncIterator[Session]:
    """Open the services and the policy. If the settings name no server, the model is served meanwhile."""
    async with (
        aclosing(Services(settings, keys)) as services,
        open_policy(settings, keys, renderer, services.usage) as policy,
    ):
        yield Session(renderer, policy, services, QueryRunner(settings, agent, renderer, services))
