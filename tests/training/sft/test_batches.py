"""How the warm start orders and scores its rows."""

import random
from itertools import groupby

import pytest
import torch
from safetensors.torch import load_file

from contextpilot.engine.precision import cpu_precision
from contextpilot.identity import EPISODE_BATCHES
from contextpilot.settings import ScoringSettings
from contextpilot.training.checkpoints.store import publish, staged
from contextpilot.training.config import compose_sft
from contextpilot.training.ranks.packing import why_row_by_row
from contextpilot.training.sft.dataset import EpisodeSampler
from contextpilot.training.sft.run import continued_identity
from tests.packing.forests import model_of
from tests.support.commands import run


@pytest.mark.parametrize("seed", range(10))
def test_ranks_take_each_row_once_and_an_episodes_rows_stay_together(seed):
    chance = random.Random(seed)
    ranks, share = chance.randint(1, 3), chance.randint(1, 4)
    episode_of = [episode for episode in range(30) for _ in range(chance.randint(1, 5))]
    episodes = [list(rows) for _, rows in groupby(range(len(episode_of)), key=episode_of.__getitem__)]
    samplers = [EpisodeSampler(episodes, ranks * share, rank, ranks) for rank in range(ranks)]
    taken = [list(sampler) for sampler in samplers]
    in_order = [
        row for start in range(0, len(taken[0]), share) for rows in taken for row in rows[start : start + share]
    ]

    assert {len(sampler) for sampler in samplers} == set(map(len, taken))
    assert len(set(in_order)) == len(in_order) == len(episode_of) // (ranks * share) * ranks * share
    runs = [episode for episode, _ in groupby(episode_of[row] for row in in_order)]
    assert len(runs) == len(set(runs)) and runs != sorted(runs)
    samplers[0].set_epoch(1)
    assert list(samplers[0]) != taken[0]


def test_a_warm_start_that_began_with_single_rows_keeps_that_order(tmp_path):
    config = compose_sft(["device=cpu", f"trainer.default_local_dir={tmp_path}"])
    identity = {"optim.lr": 1, EPISODE_BATCHES: True}
    assert continued_identity(config, identity) == identity
    staged(tmp_path, 1).mkdir(parents=True)
    publish(tmp_path, 1, None, {"optim.lr": 1})
    assert continued_identity(config, identity) == {"optim.lr": 1, EPISODE_BATCHES: False}


def test_a_warm_start_packs_on_a_cpu_or_says_why_not():
    def reason(*overrides):
        return why_row_by_row(compose_sft(["device=cpu", *overrides]), ScoringSettings(), model_of("qwen3").config)

    assert reason() is None
    assert "data.use_dynamic_bsz is False" in reason("data.use_dynamic_bsz=false")


@pytest.mark.parametrize(
    ("capabilities", "precision"),
    [({"avx2": True, "avx512_bf16": False}, "fp32"), ({"avx512_bf16": True}, "bf16"), ({"amx_bf16": True}, "bf16")],
)
def test_bf16_is_used_where_the_cpu_has_it(monkeypatch, capabilities, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert cpu_precision("auto") == precision


@pytest.mark.full
def test_packs_train_the_weights_that_verls_own_path_does_on_one_rank_and_on_two(tmp_path, tasks, warm_model):
    def change(name, *overrides, ranks=1):
        command = ["contextpilot", "sft", "device=cpu", "agent=tiny", "data.train_max_samples=12", "optim.lr=0.1"]
        # With a large epsilon, Adam does not blow rounding errors up.
        command += ["optim.lr_scheduler_type=constant", "optim.override_optimizer_config={eps:1.0}", *overrides]
        variables = {"DATA_DIR": tasks, "SAVE_DIR": tmp_path / name, "MODEL_PATH": warm_model, "WANDB_MODE": "disabled"}
        done = run(*command, cwd=tmp_path, TRAIN_BATCH_SIZE=6, GPUS_PER_NODE=ranks, TOTAL_TRAINING_STEPS=3, **variables)
        assert done.stdout.count("in packs") == (name != "stock")
        after, before = (
            load_file(folder / "model.safetensors") for folder in (tmp_path / name / "sft/final", warm_model)
        )
        return torch.cat([(after[key] - before[key]).flatten() for key in before])

    in_fp32 = "engine.mixed_precision.param_dtype=fp32"
    stock = change("stock", in_fp32, "contextpilot.scoring.packed=false")
    assert stock.abs().max() > 1e-3
    for ranks in (1, 2):
        torch.testing.assert_close(change(f"packed{ranks}", in_fp32, ranks=ranks), stock, atol=1e-5, rtol=0)
    rounded = change("bf16", "engine.mixed_precision.param_dtype=bf16")
    assert 0.95 < torch.cosine_similarity(rounded, stock, dim=0) < 1 - 1e-6
