"""A run's identity: what must stay the same for it to resume. Checkpoints and results folders store it as a dict.

Keys are stored on users' disks, so none may be reworded. Files are identified by their content, so they may move.
"""

import hashlib
import json
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from contextpilot.agent.agent import Agent
from contextpilot.files import read_text
from contextpilot.grading.grader import needs_judge
from contextpilot.rendering.loading import CHATML_TEMPLATE_FILE
from contextpilot.serving.deployment import full_name
from contextpilot.serving.model import weights_digest
from contextpilot.serving.tokenizer import model_name, tokenizer_name, uses_chat
from contextpilot.settings import Settings
from contextpilot.settings.loading.secrets import redact
from contextpilot.settings.references import is_reference
from contextpilot.tasks.task import Task

logger = logging.getLogger(__name__)

Identity = dict[str, Any]

STARTING_MODEL = "the starting model (MODEL_PATH)"
TRAINING_TASKS = "the training tasks (TRAIN_FILE)"
TRAINING_ROWS = "the training rows as written"
TASK_CHECKSUMS = "a checksum of each training task"
SFT_MODEL = "the model"
SFT_ROWS = "the tasks, trials or agent settings"
POLICY_MODEL = "the policy's model"
POLICY_API = "the policy's api"
POLICY_TOKENIZER = "the policy's tokenizer"
POLICY_OPTIONS = "the policy's options"
POLICY_SEND_REASONING = "the policy's send_reasoning"
SYSTEM_PROMPT = "the system prompt"
TOOL_DESCRIPTIONS = "the tools' descriptions"
BASELINE_PROMPT = "the baseline's prompt"
BASELINE_TOKENS = "contextpilot.evaluation.baseline_tokens"
BASELINE_WINDOW = "the baseline's window"
GRADER = "contextpilot.grader"
CUSTOM_GRADER = "contextpilot.grader (your own)"
WORD_FALLBACK = "contextpilot.documents.word_fallback"
EPISODE_BATCHES = "contextpilot.warm_start.episode_batches"
TEMPLATE_ARGUMENTS = "contextpilot.template.arguments"
GRADING_PREFIXES = (GRADER, "contextpilot.judge.", "contextpilot.reward.")

# How a run behaved that was recorded before the key existed. Each setting that joins an identity needs an entry.
EARLIER_VALUES: Mapping[str, Any] = {
    "contextpilot.agent.memory_layout": "first",
    "contextpilot.documents.chunk_slack": 0.1,
    "contextpilot.limits.episode_tokens": None,
    "contextpilot.reward.no_call_penalty": 0.5,
    "contextpilot.reward.error_penalty": 0.5,
    "contextpilot.reward.token_cost": 0,
    "contextpilot.reward.function": None,
    "contextpilot.rollout.extra": 0,
    "contextpilot.rollout.fork_tools": None,
    "contextpilot.rollout.late_forks": 1,
    "contextpilot.training.skip_by_history": False,
    "contextpilot.training.refills": 0,
    "contextpilot.training.kl_tokens": "all",
    "contextpilot.agent.style": "ours",
    "contextpilot.template.call_format": "auto",
    "actor_rollout_ref.model.lora_rank": 0,
    "model.lora_rank": 0,
    CUSTOM_GRADER: None,
    WORD_FALLBACK: False,
    EPISODE_BATCHES: False,
}

# These are never compared. They only tell tasks that were edited from tasks that are read better.
_EVIDENCE_KEYS = (TRAINING_ROWS, TASK_CHECKSUMS)
_CHECKSUM_CHARS = 8
# Our chat template keeps the digest of its first release, since it differs from that only when given an argument.
_OUR_TEMPLATE = "sha256:f579a9e6efdf9102defa05c9700b5e5910db084c44ca23b7fc8a0721ae263f26"

# The settings that count, by section; True is all of it. Addresses, timeouts and cache sizes change no episode.
_EPISODE_SETTINGS = {
    "agent": True,
    "template": True,
    "limits": True,
    "sampling": True,
    "documents": {"chunk_tokens", "chunk_slack", "search_hits", "highlights", "highlight_chars", "word_fallback"},
    "compression": {"backend", "model", "prompt_file"},
    "embeddings": {"model"},
}
_JUDGE_SETTINGS = {"judge": {"model", "prompt_file", "options"}}
_RL_SETTINGS = {
    **_EPISODE_SETTINGS,
    "rollout": True,
    "reward": True,
    "training": {"optimizer_steps", "skip_by_history", "refills", "kl_tokens"},
}
_RL_VERL_KEYS = ("data.train_batch_size", "data.shuffle", "data.seed", "actor_rollout_ref.actor.optim.lr")
_SFT_VERL_KEYS = ("optim.lr", "data.train_batch_size", "trainer.n_gpus_per_node", EPISODE_BATCHES)
_LORA_KEYS = ("lora_rank", "lora_alpha", "target_modules", "exclude_modules")
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tokenizer_config.json", "chat_template.jinja")


def rl_identity(config: DictConfig, settings: Settings, tasks: Sequence[Task]) -> Identity:
    identity = {
        STARTING_MODEL: weights_digest(config.actor_rollout_ref.model.path),
        TRAINING_TASKS: digest([task.reading for task in tasks]),
        TRAINING_ROWS: digest([task.row_digest for task in tasks]),
        TASK_CHECKSUMS: "".join(map(_checksum, tasks)),
        GRADER: settings.grader,
        **_values_of(settings, _RL_SETTINGS),
        **redact(_values_of(settings, _JUDGE_SETTINGS)),
        **{key: OmegaConf.select(config, key) for key in _RL_VERL_KEYS},
        **_lora_identity(config, "actor_rollout_ref.model"),
    }
    del identity["contextpilot.rollout.concurrent_branches"]
    if not config.actor_rollout_ref.actor.use_kl_loss:  # The setting then has no effect.
        identity["contextpilot.training.kl_tokens"] = "all"
    return identity


def sft_identity(config: DictConfig, model: Path, demonstrations: Path) -> Identity:
    with demonstrations.open("rb") as file:
        rows = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
    verl_values = {key: OmegaConf.select(config, key) for key in _SFT_VERL_KEYS}
    return {
        SFT_MODEL: weights_digest(model),
        SFT_ROWS: rows,
        TEMPLATE_ARGUMENTS: dict(config.contextpilot.template.arguments),
        **verl_values,
        **_lora_identity(config, "model"),
    }


def trials_identity(tasks: Sequence[Task], settings: Settings, agent: Agent) -> Identity:
    """The identity of a filter or an evaluation."""
    identity = {
        **policy_identity(settings),
        **_values_of(settings, {**_EPISODE_SETTINGS, "rollout": {"seed"}}),
        # The shipped prompt and the descriptions of custom tools can change with no setting changing.
        SYSTEM_PROMPT: digest(agent.messages(agent.start(""))[0].content),
        TOOL_DESCRIPTIONS: digest(agent.tool_schemas),
    }
    return redact(identity) | grading_identity(tasks, settings)


def policy_identity(settings: Settings) -> Identity:
    """The policy's part of an identity. Its address, engine and topology are left out."""
    policy, model, is_chat = settings.policy, model_name(settings), uses_chat(settings)
    tokenizer = full_name(tokenizer_name(settings))
    return {
        POLICY_MODEL: model if policy.base_url else weights_digest(model) or model,
        POLICY_API: "chat" if is_chat else "tokens",
        POLICY_TOKENIZER: _tokenizer_digest(Path(tokenizer)) or tokenizer,
        POLICY_OPTIONS: policy.options,
        POLICY_SEND_REASONING: policy.send_reasoning if is_chat else None,
    }


def grading_identity(tasks: Sequence[Task], settings: Settings) -> Identity:
    """The grader's and the reward's part of an identity. A built-in grader or a judge counts only where needed."""
    identity: Identity = {CUSTOM_GRADER: settings.grader if is_reference(settings.grader) else None}
    identity |= _values_of(settings, {"reward": True})
    has_open_answers = needs_judge(tasks, settings.model_copy(update={"grader": "auto"}))
    if has_open_answers:
        identity[GRADER] = settings.grader
    if needs_judge(tasks, settings):
        identity |= redact(_values_of(settings, _JUDGE_SETTINGS))
    return identity


def differences(saved: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Describe each key whose value differs. One that a side lacks counts only if `EARLIER_VALUES` has it."""
    saved, now = _with_earlier_values(saved), _with_earlier_values(now)
    described = []
    for key, value in now.items():
        if key in saved and saved[key] != value and key not in _EVIDENCE_KEYS:
            is_digest = str(value).startswith("sha256:")
            described.append(key if is_digest else f"{key} (was {json.dumps(saved[key])}, is {json.dumps(value)})")
    return described


def tasks_read_better(saved: Mapping[str, Any], tasks: Sequence[Task]) -> list[str]:
    """If `tasks` are the saved run's rows, list the ids of those that now read otherwise. Else return []."""
    if TRAINING_ROWS not in saved:
        is_same_rows = saved.get(TRAINING_TASKS) == digest([task.literal or task.reading for task in tasks])
        return [task.id for task in tasks if task.literal] if is_same_rows else []
    if saved[TRAINING_ROWS] != digest([task.row_digest for task in tasks]):
        return []
    checksums = re.findall("." * _CHECKSUM_CHARS, saved[TASK_CHECKSUMS])
    return [task.id for task, checksum in zip(tasks, checksums, strict=True) if _checksum(task) != checksum]


def resumed_settings(saved: Mapping[str, Any], settings: Settings) -> Settings:
    """The settings with which a stored run goes on: one begun before search fell back to words keeps that off."""
    if WORD_FALLBACK in saved or not settings.documents.word_fallback:
        return settings
    logger.info("This run began before search fell back to words, so it goes on with %s=false.", WORD_FALLBACK)
    return settings.model_copy(update={"documents": settings.documents.model_copy(update={"word_fallback": False})})


def resumed_identity(saved: Mapping[str, Any], now: Mapping[str, Any]) -> Identity:
    """The identity that a resumed run stores. The fallback's key stays absent, so the next resume turns it off too."""
    return {key: value for key, value in now.items() if key != WORD_FALLBACK or key in saved}


def digest(value: Any) -> str:
    return f"sha256:{hashlib.sha256(json.dumps(value).encode()).hexdigest()}"


def _checksum(task: Task) -> str:
    return digest(task.reading)[-_CHECKSUM_CHARS:]


def _with_earlier_values(identity: Mapping[str, Any]) -> Identity:
    return {**identity, **{key: value for key, value in EARLIER_VALUES.items() if identity.get(key) is None}}


def _values_of(settings: Settings, sections: Mapping[str, Any]) -> Identity:
    identity = {}
    for section, values in settings.model_dump(mode="json", include=dict(sections)).items():
        for name, value in values.items():
            is_file = name.endswith("file") and value
            identity[f"contextpilot.{section}.{name}"] = _file_digest(value, name) if is_file else value
    return identity


def _file_digest(path: str, name: str) -> str:
    text = read_text(path, name)
    return _OUR_TEMPLATE if text == read_text(CHATML_TEMPLATE_FILE, "our template") else digest(text)


def _lora_identity(config: DictConfig, model_key: str) -> Identity:
    """The adapter's shape. With a rank of 0 there is none, and its other settings do nothing."""
    identity = {}
    for name in _LORA_KEYS if OmegaConf.select(config, f"{model_key}.lora_rank") else _LORA_KEYS[:1]:
        value = OmegaConf.select(config, f"{model_key}.{name}")
        identity[f"{model_key}.{name}"] = list(value) if OmegaConf.is_list(value) else value
    return identity


def _tokenizer_digest(path: Path) -> str | None:
    """Hash a tokenizer's file or folder. None for a Hub id."""
    files = [path] if path.is_file() else [path / name for name in _TOKENIZER_FILES if (path / name).is_file()]
    content = b"".join(file.read_bytes() for file in files)
    return f"sha256:{hashlib.sha256(content).hexdigest()}" if files else None
