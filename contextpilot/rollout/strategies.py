"""The user's own branching strategy and credit rule: loading them, and checking what they return."""

import math
from collections.abc import Callable, Iterable, Sequence
from numbers import Real

from contextpilot.checklist import Checklist
from contextpilot.errors import UserError
from contextpilot.rollout.tree import Node, Segment, Tree
from contextpilot.settings import RolloutSettings
from contextpilot.settings.references import import_function, is_reference


def own_branching(reference: str) -> Callable[[Tree, Node, Node], float]:
    function = import_function(reference, "branching strategy", "tree", "node", "following")
    return lambda *given: _finite(function(*given), f"The branching strategy {reference}")


def own_credit(reference: str) -> Callable[[Tree, Sequence[Segment]], list[float]]:
    function = import_function(reference, "credit rule", "tree", "segments")

    def advantages(tree: Tree, segments: Sequence[Segment]) -> list[float]:
        source, returned = f"The credit rule {reference}", function(tree, segments)
        if not isinstance(returned, Iterable):
            raise UserError(f"{source} returned {returned!r}, not a list with an advantage for each segment.")
        values = [_finite(value, source) for value in returned]
        if len(values) != len(segments):
            raise UserError(f"{source} returned {len(values)} advantages for {len(segments)} segments.")
        return values

    return advantages


def check_strategies(checks: Checklist, settings: RolloutSettings) -> None:
    if is_reference(settings.branching):
        checks.run("your branching strategy", own_branching, settings.branching)
    if is_reference(settings.credit):
        checks.run("your credit rule", own_credit, settings.credit)


def _finite(value: object, source: str) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise UserError(f"{source} gave {value!r}, which is not a finite number.")
    return float(value)
