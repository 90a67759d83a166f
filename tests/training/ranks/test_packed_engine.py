"""verl's real FSDP engine and loss, on packs and on its own path, on one rank and on two."""

import inspect
import sys

import pytest
import torch
from tensordict import TensorDict
from transformers import AutoModelForCausalLM
from verl.utils.tensordict_utils import assign_non_tensor
from verl.workers.engine import EngineRegistry, FSDPEngineWithLMHead

from contextpilot.cli.main import main
from contextpilot.settings import Sampling, ScoringSettings
from contextpilot.training import patches
from contextpilot.training.config import compose_train
from contextpilot.training.ranks import packed_engine, rank
from contextpilot.training.ranks.packing import scoring_marks, token_metrics, why_row_by_row
from contextpilot.training.step_rows import jagged
from tests.packing.forests import model_of
from tests.support.commands import ROOT, run


def passes(folder, ranks):
    run(sys.executable, "-m", "tests.support.both_paths", folder, ranks, cwd=ROOT, OMP_NUM_THREADS=1)
    return torch.load(folder / f"{ranks}.pt")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("passes")


@pytest.fixture(scope="module")
def one_rank(folder):
    return passes(folder, 1)


@pytest.mark.parametrize("family", ["qwen3", "llama", "qwen3-lora"])
def test_exact_gives_the_logprobs_losses_and_gradients_of_verls_own_path(one_rank, family):
    packed, stock = (one_rank[family, path] for path in ("packed", "stock"))
    torch.testing.assert_close(packed["figures"], stock["figures"], atol=1e-5, rtol=0)
    assert min(float(values.abs().max()) for values in stock["figures"].values()) > 1e-4
    assert 2 < packed["passes"] < stock["passes"]
    # Llama's run has no KL term.
    assert (packed["old"], packed["update"]) == (4, 8 if family == "llama" else 12)
    assert stock["old"] == stock["update"] == 12


def test_a_resumed_run_goes_on_at_the_rate_that_its_schedule_had_reached(one_rank):
    assert one_rank["llama", "packed"]["rates"] == pytest.approx([2e-5, 2e-5])


def assert_merges_the_adapter(found, checkpoint, out):
    assert main(["export", str(checkpoint), str(out)]) == 0
    merged = AutoModelForCausalLM.from_pretrained(out)
    torch.testing.assert_close(found["sent"], dict(merged.state_dict()), atol=1e-6, rtol=0)
    assert any(mask.any() for _, mask, _ in found["scored"])
    for tokens, mask, of_adapter in found["scored"]:
        logprobs = (merged(tokens[None]).logits[0, :-1] / Sampling().temperature).log_softmax(-1)
        of_export = logprobs.gather(-1, tokens[1:, None])[-len(mask) :, 0]
        assert ((of_export - of_adapter) * mask).abs().max() < 1e-4


def test_an_export_and_a_rollout_server_get_the_adapter_merged_in(one_rank, folder, tmp_path):
    assert_merges_the_adapter(one_rank["qwen3-lora", "packed"], folder / "checkpoint1", tmp_path)


@pytest.mark.full
def test_two_ranks_with_unequal_shares_give_the_same(one_rank, tmp_path):
    two_ranks = passes(tmp_path, 2)
    assert_merges_the_adapter(two_ranks["qwen3-lora", "packed"], tmp_path / "checkpoint2", tmp_path / "export")
    for (family, _), found in two_ranks.items():
        torch.testing.assert_close(found["figures"], one_rank[family, "stock"]["figures"], atol=1e-5, rtol=0)


def test_verl_cuts_micro_batches_through_the_name_that_we_replace():
    source = inspect.getsource(FSDPEngineWithLMHead.forward_backward_batch)
    assert "micro_batches, indices = prepare_micro_batches(\n            data=data, dp_group=" in source
    patches.cut_micro_batches_with(packed_engine.cut_into_packs)
    called = FSDPEngineWithLMHead.forward_backward_batch.__globals__["prepare_micro_batches"]
    assert called.__module__ == patches.__name__


def packs_of(monkeypatch, rows, pack_tokens, budget):
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda _: 1)
    batch = TensorDict({"input_ids": jagged(rows), "loss_mask": jagged([torch.ones(2) for _ in rows])}, len(rows))
    settings = ScoringSettings(pack_tokens=pack_tokens)
    marks = scoring_marks(compose_train(["device=cpu"]), settings, model_of("qwen3").config)
    return packed_engine.cut_into_packs(assign_non_tensor(batch, max_token_len_per_gpu=budget, **marks), None)[1]


@pytest.mark.parametrize(("pack_tokens", "packs"), [(None, 2), (1000, 2), (25, 3), (1, 6)])
def test_pack_tokens_makes_packs_smaller_than_the_budget_but_never_than_a_row(monkeypatch, pack_tokens, packs):
    chosen = packs_of(monkeypatch, [torch.full((10,), token) for token in range(6)], pack_tokens, budget=32)
    assert len(chosen) == packs
    assert sorted(row for pack in chosen for row in pack) == list(range(6))


@pytest.mark.parametrize(("budget", "packs"), [(1000, 1), (100, 6)])
def test_late_forks_of_a_row_past_pack_tokens_share_a_pack_if_the_budget_allows(monkeypatch, budget, packs):
    forks = [torch.cat([torch.arange(96), torch.full((4,), token)]) for token in range(6)]
    assert len(packs_of(monkeypatch, forks, pack_tokens=50, budget=budget)) == packs


def test_an_nvidia_rank_gets_our_engine(monkeypatch):
    monkeypatch.setenv("VERL_ENGINE_DEVICE", "cuda")
    monkeypatch.setenv("VERL_ENGINE_VENDOR", "nvidia")
    assert EngineRegistry.get_engine_cls("language_model", "fsdp2") is rank.PackedEngine


@pytest.mark.parametrize(
    ("override", "packed", "reason"),
    [
        ("device=cpu", None, None),
        ("device=cuda", True, None),
        ("device=cuda", None, "not yet the default on GPUs"),
        ("device=cpu", False, "packed is false"),
        ("actor_rollout_ref.actor.strategy=fsdp", True, "strategy is fsdp, and packing needs fsdp2"),
        ("actor_rollout_ref.actor.use_dynamic_bsz=false", True, "use_dynamic_bsz is False"),
        ("actor_rollout_ref.actor.ulysses_sequence_parallel_size=2", True, "ulysses_sequence_parallel_size is 2"),
        ("actor_rollout_ref.model.enable_activation_offload=true", True, "enable_activation_offload is True"),
    ],
)
def test_a_run_that_cannot_pack_says_why(override, packed, reason):
    found = why_row_by_row(compose_train([override]), ScoringSettings(packed=packed), model_of("qwen3").config)
    assert found is None if reason is None else reason in found


def test_token_counts_are_by_row_and_completion_lengths_by_turn():
    tags = [
        {"seq_len": 30, "shared": 0, "completions": [(4, False), (8, True)]},
        {"seq_len": 50, "shared": 20, "completions": [(3, False)]},
    ]
    figures = {name.removeprefix("scoring/"): value for name, value in token_metrics(tags).items()}
    assert [figures[f"{name}_tokens"] for name in ("row", "distinct", "trained")] == [80, 60, 15]
    assert [figures[f"trained_length/{name}"] for name in ("mean", "min", "max")] == [7.5, 3, 12]
    assert [figures[f"completion_length/{name}"] for name in ("mean", "min", "max", "cut_off")] == [5, 3, 8, 1 / 3]
