"""The command: `python -m benchmarks.credit_check --help`."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import count, islice, product
from pathlib import Path
from statistics import fmean

import numpy as np
from pydantic import ValidationError

from benchmarks.credit_check.errors import Shares, bias, error, shares, variance, with_standard_error
from benchmarks.credit_check.sampling import (
    ADAPTIVE_GRPO,
    BEST,
    GRPO,
    LOSSES,
    TRUE_VALUES,
    UNBIASED,
    WITH_LABELS,
    Arm,
    draw,
)
from benchmarks.credit_check.world import World
from contextpilot.errors import UserError

STRATEGIES = ("sensitivity", "context", "entropy", "random")
RULES = ("subtree", "outcome", "parent", "siblings", "balanced")
BATCH_QUERIES = 16
"""Every arm's batch has the generated tokens of this many queries of plain GRPO, the recipes' batch."""


@dataclass(frozen=True)
class Result:
    tokens: float
    """Of a query, as a multiple of plain GRPO's."""
    by_loss: dict[str, Shares]


def measure(seed: int, queries: int, arms: Sequence[Arm]) -> dict[Arm, Result]:
    world, results = World(seed), {}
    draws = draw(world, arms, queries, seed)
    for arm, drawn in draws.items():
        tokens = float(drawn.tokens.mean() / draws[GRPO].tokens.mean())
        by_loss = {loss: shares(drawn.gradients[loss], world.gradient, BATCH_QUERIES / tokens) for loss in LOSSES}
        results[arm] = Result(tokens, by_loss)
    return results


def table(instances: Sequence[dict[Arm, Result]], loss: str) -> str:
    def found(arm: Arm) -> list[Shares]:
        return [results[arm].by_loss[loss] for results in instances]

    def less(arm: Arm, other: Arm) -> str:
        if other not in instances[0]:
            return ""
        gaps = [error([ours]) - error([theirs]) for ours, theirs in zip(found(arm), found(other), strict=True)]
        return "" if arm == other else "{:+.3f} ± {:.3f}".format(*with_standard_error(fmean, gaps))

    head = ["branching", "credit", "tokens", "bias", "variance", "error", "less GRPO's", "less `subtree`'s"]
    rows = [head, ["---"] * len(head)]
    for arm in instances[0]:
        tokens = f"{fmean(results[arm].tokens for results in instances):.2f}"
        parts = ["{:.2f} ± {:.2f}".format(*with_standard_error(part, found(arm))) for part in (bias, variance, error)]
        rows.append([*arm, tokens, *parts, less(arm, GRPO), less(arm, (arm[0], "subtree"))])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def seeds_with_a_gradient(first: int, instances: int) -> list[int]:
    """Passes over a task that ends alike whatever the policy does, since no error can be measured there."""
    usable = (seed for seed in count(first) if not np.allclose(World(seed).gradient, 0))
    return list(islice(usable, instances))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.credit_check")
    parser.add_argument("--instances", type=int, default=16)
    parser.add_argument("--queries", type=int, default=120, help="for each instance")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--branching", nargs="+", default=STRATEGIES, help="names, or your own as module:attribute")
    parser.add_argument("--credit", nargs="+", help="likewise; these run beside `subtree`, without the controls")
    parser.add_argument("--json", type=Path, help="where to write each instance's figures")
    options = parser.parse_args(arguments)
    if options.instances < 2 or options.queries < BATCH_QUERIES or options.first_seed < 0:
        parser.error(f"it takes at least 2 instances and {BATCH_QUERIES} queries, and a seed from 0 up")
    arms = [GRPO, ("none", "subtree"), *product(options.branching, ["subtree", *(options.credit or RULES)])]
    controls = [("none", TRUE_VALUES), (options.branching[0], TRUE_VALUES), UNBIASED]
    controls += [ADAPTIVE_GRPO, BEST, (BEST[0], "pooled"), *product(["none"], WITH_LABELS)]
    arms = list(dict.fromkeys(arms + ([] if options.credit else controls)))
    seeds = seeds_with_a_gradient(options.first_seed, options.instances)
    try:
        instances = [measure(seed, options.queries, arms) for seed in seeds]
    except ValidationError as mistake:
        parser.error("; ".join(f"--{fault['loc'][0]}: {fault['msg']}" for fault in mistake.errors()))
    except UserError as mistake:
        parser.error(str(mistake))
    print("\n\n".join(f"{loss}\n\n{table(instances, loss)}" for loss in LOSSES))
    if options.json:
        rows = [
            {"seed": seed, "branching": branching, "credit": credit, **asdict(result)}
            for seed, results in zip(seeds, instances, strict=True)
            for (branching, credit), result in results.items()
        ]
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
