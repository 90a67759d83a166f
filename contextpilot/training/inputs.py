"""Loads and checks what RL and SFT both need: tasks, a model that fits the limits, and a device."""

import functools
import logging
import random
from collections.abc import Sequence
from pathlib import Path

from omegaconf import DictConfig, OmegaConf
from transformers import AutoConfig

from contextpilot.agent.agent import Agent
from contextpilot.config.compose import as_literal
from contextpilot.errors import UserError
from contextpilot.files import make_folder
from contextpilot.policy.renderer import Renderer
from contextpilot.settings import Limits
from contextpilot.tasks.reader import read_tasks
from contextpilot.tasks.task import Task

logger = logging.getLogger(__name__)


def settle_paths(config: DictConfig) -> None:
    """Make the run's folders, and make every path that a worker opens absolute."""
    folders = {
        "trainer.default_local_dir": "the checkpoint folder (SAVE_DIR)",
        "paths.monitor_dir": "the monitor folder (MONITOR_DIR)",
        "trainer.validation_data_dir": "the validation folder",
        "data.document_dir": "the document folder",
    }
    files = [f"contextpilot.agent.{name}_file" for name in ("system_prompt", "tool_descriptions", "stubs")]
    for key in (*folders, *files, "contextpilot.template.file"):
        if value := OmegaConf.select(config, key):
            path = Path(str(value)).expanduser().absolute()
            OmegaConf.update(config, key, as_literal(str(path)))
            if key in folders:
                make_folder(path, folders[key])


def load_tasks(files: str | Sequence[str], document_dir: str, at_most: int = -1) -> list[Task]:
    """The tasks of all files, or a fixed random sample of them."""
    paths = [files] if isinstance(files, str) or not isinstance(files, Sequence) else files
    tasks = [task for path in paths for task in _read_once(Path(str(path)).expanduser().absolute(), Path(document_dir))]
    return random.Random(0).sample(tasks, at_most) if 0 < at_most < len(tasks) else tasks


@functools.cache
def _read_once(path: Path, document_dir: Path) -> list[Task]:
    """The checks and verl's dataset both ask, and a file may hold gigabytes."""
    tasks = read_tasks(path, document_dir)
    logger.info("Read %d tasks from %s", len(tasks), path)
    return tasks


def check_questions_fit(tasks: Sequence[Task], agent: Agent, renderer: Renderer, limits: Limits, most: int) -> None:
    """`most` is a further bound on the first prompt."""
    for task in {task.question: task for task in reversed(tasks)}.values():
        size = len(renderer.render(agent.messages(agent.start(task.question))))
        if size > most or not limits.fits(size):
            raise UserError(
                f"{task.origin}: the question takes {size} tokens with the system prompt and the tool schemas "
                f"({renderer.codec.count(task.question)} alone), and a prompt may have "
                f"{min(most, limits.stop_tokens, limits.context_tokens - 1)}. Raise the limits or offer fewer tools."
            )


def check_window(model: Path, limits: Limits) -> None:
    try:
        config = AutoConfig.from_pretrained(model).get_text_config()
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the model {model}: {str(error).splitlines()[0]}") from error
    window = getattr(config, "max_position_embeddings", limits.context_tokens)
    if limits.context_tokens > window:
        raise UserError(
            f"contextpilot.limits.context_tokens (ROLLOUT_MAX_MODEL_LEN) is {limits.context_tokens}, "
            f"but the window of {model} is {window} tokens."
        )


def check_gpus(wanted: int) -> None:
    import torch

    if (found := torch.cuda.device_count()) < wanted:
        raise UserError(
            f"The run needs {wanted} GPUs on this node (GPUS_PER_NODE) and finds {found}. "
            "To train without a GPU, add device=cpu."
        )
