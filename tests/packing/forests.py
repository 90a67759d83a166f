"""Random rows that share prefixes, small random models, and the row-by-row pass that packs are held against."""

import random

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, MistralConfig, Qwen2Config, Qwen3Config

from contextpilot.packing.attention import NAME
from contextpilot.packing.prefixes import TokenRow

VOCABULARY = 23
FAMILIES = {"qwen3": Qwen3Config, "llama": LlamaConfig, "qwen2": Qwen2Config, "mistral": MistralConfig}


def model_of(family, attention=NAME, **options):
    shape = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 16}
    shape |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1, "sliding_window": None}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        config = FAMILIES[family](vocab_size=VOCABULARY, **shape | options)
        return AutoModelForCausalLM.from_config(config, attn_implementation=attention)


def random_rows(seed, count=None, longest_step=None):
    """Forks at any depth, twins, rows that are prefixes of others, separate roots, and rows with nothing trained."""
    chance = random.Random(seed)
    longest_step = longest_step or chance.choice([3, 40, 200])
    sequences = [[]]
    for _ in range(count or chance.randint(1, 12)):
        stem = chance.choice(sequences)
        stem = stem[: chance.choice([len(stem), chance.randint(0, len(stem))])]
        new = chance.choice([0, 1, chance.randint(1, longest_step), longest_step])
        sequences.append(stem + chance.choices(range(VOCABULARY), k=max(new, 2 - len(stem))))
    rows = []
    for sequence in sequences[1:]:
        share = chance.choice([0, 0.2, 0.5, 1])
        mask = [chance.random() < share for _ in range(chance.randint(1, len(sequence) - 1))]
        rows.append(TokenRow.of(torch.tensor(sequence), torch.tensor(mask)))
    return rows


def row_by_row(model, rows, temperature):
    """The log-probs and entropies of the trained tokens."""
    logprobs, entropies = [], []
    for row in rows:
        distributions = (model(row.token_ids[None]).logits[0, row.trained - 1] / temperature).log_softmax(-1)
        logprobs.append(distributions[range(len(row.trained)), row.token_ids[row.trained]])
        entropies.append(-(distributions.exp() * distributions).sum(-1))
    return torch.cat(logprobs), torch.cat(entropies)
