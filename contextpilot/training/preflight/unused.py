"""Warns of each setting that the user has changed, but that has no effect on this run."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from omegaconf import DictConfig, OmegaConf

from contextpilot.checklist import Checklist
from contextpilot.training.config import default_config
from contextpilot.training.preflight.ranges import named
from contextpilot.training.preflight.verl_keys import REF, SFT_KEYS, TRAIN_KEYS

logger = logging.getLogger(__name__)

UNKNOWN = "neither verl nor ContextPilot reads a key of that name. `--cfg job` lists the keys"


def changed_keys(config: DictConfig) -> list[str]:
    """List the keys whose values are not the defaults. Call it before the interpolations are resolved."""
    values = dict(leaves(OmegaConf.to_container(config)))
    defaults = dict(leaves(OmegaConf.to_container(default_config(config))))
    all_values = str(values)
    changed = []
    for key, value in values.items():
        if key in defaults and value != defaults[key]:
            changed.append(key)
        # An added key that another one refers to is the user's own variable.
        if key not in defaults and value is not None and f"${{{key}}}" not in all_values:
            changed.append(key)
    return changed


def warn_of_unused(checks: Checklist, config: DictConfig, changed: Iterable[str]) -> None:
    """Log one warning for each reason. A key that is refused anyway gets none."""
    by_reason = defaultdict(list)
    for key in changed:
        reason = why_unused(config, key)
        if reason and checks.valid(key):
            by_reason[reason].append(named(key))
    for reason, keys in by_reason.items():
        logger.warning("Warning: %s %s no effect: %s.", ", ".join(keys), "has" if len(keys) == 1 else "have", reason)


def why_unused(config: DictConfig, key: str) -> str | None:
    """Say why a key has no effect, or return None if it has one. The table's most specific entry decides."""
    table = TRAIN_KEYS if "actor_rollout_ref" in config else SFT_KEYS
    # A condition on all of the reference model's keys does not say which of them exist.
    conditional = [name for rule in table.unused if rule.when for name in rule.keys if name != REF]
    reasons: dict[str, str | None] = dict.fromkeys(table.used + conditional)
    for rule in table.unused:
        if rule.when is None:
            reasons |= dict.fromkeys(rule.keys, rule.reason)
    parts = key.split(".")
    scopes = [".".join(parts[:length]) for length in range(len(parts), 0, -1)]
    entry = next((scope for scope in scopes if scope in reasons), None)
    if entry is None:
        return UNKNOWN
    if reasons[entry]:
        return reasons[entry]
    for rule in table.unused:
        if rule.when and set(rule.keys).intersection(scopes) and rule.when(config):
            return rule.reason
    return None


def leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each dotted key that holds a value, but for the class names that Hydra instantiates."""
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{name}.")
        elif name != "_target_":
            yield f"{prefix}{name}", value
