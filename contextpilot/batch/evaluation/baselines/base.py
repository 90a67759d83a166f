"""What an evaluation needs of a baseline."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from contextpilot.batch.session import Session
from contextpilot.identity import Identity
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.tree import Tree
from contextpilot.settings import Settings
from contextpilot.tasks.task import Task


class Baseline(ABC):
    settings: Settings
    """The agent's settings, as changed for this baseline's trials."""
    identity: Identity
    """What its results folder records beside the settings."""
    description: str

    @abstractmethod
    def __init__(self, settings: Settings) -> None: ...

    @abstractmethod
    def check_room(self, tasks: Sequence[Task], renderer: Renderer) -> None:
        """Refuse questions that leave no room for the document."""

    @abstractmethod
    async def play(self, session: Session, task: Task, trial_idx: int) -> Tree:
        """Run and grade one trial."""
