"""Real text, a real tokenizer and Qwen3's chat template, for the parts that run at the recipe's own size."""

import hashlib
import random
import re
import subprocess
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from contextpilot.errors import UserError
from contextpilot.files import read_text
from contextpilot.rendering.loading import load_tokenizer, locate_tokenizer
from contextpilot.settings import Limits
from contextpilot.tasks.task import DocumentRef, Task

ROOT = Path(__file__).parents[2]
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TEMPLATE = ROOT / ".runtime/trl/trl/chat_templates/qwen3.jinja"
_QWEN_CONTROLS = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>"]
_QUESTION_WORDS = 100


def run_script(name: str, *arguments: str, environment: dict[str, str] | None = None) -> None:
    command = ["bash", str(ROOT / "sh" / name), *arguments]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise UserError(f"The benchmark needs sh/{name}, which failed:\n{done.stdout.strip()}")


@cache
def real_tokenizer() -> Any:
    """SmolLM2's, with Qwen3's control tokens and template."""
    run_script("install_chat_templates.sh")
    tokenizer = load_tokenizer(locate_tokenizer(TOKENIZER))
    tokenizer.add_tokens(_QWEN_CONTROLS)
    tokenizer.model_max_length = Limits().context_tokens
    tokenizer.chat_template = read_text(_TEMPLATE, "Qwen3's chat template")
    return tokenizer


def english_task(folder: Path, tokens: int, seed: int = 0) -> Task:
    """About `tokens` tokens of the Python reference manual, which comes with Python. It is shuffled, and reused."""
    chance, chosen, size = random.Random(seed), list[str](), 0
    while size < tokens:
        for paragraph, count in chance.sample(_paragraphs(), len(_paragraphs())):
            if size < tokens:
                chosen.append(paragraph)
                size += count + 2
    text = "\n\n".join(chosen)
    digest = hashlib.sha256(text.encode()).hexdigest()
    (path := folder / f"{digest}.txt").write_bytes(text.encode())
    question = " ".join(chance.sample(re.findall(r"\b[a-z]{4,}\b", text), _QUESTION_WORDS)) + "?"
    return Task(f"english-{seed}", question, DocumentRef("manual.txt", path, digest), "A", "benchmark", "english")


@cache
def _paragraphs() -> list[tuple[str, int]]:
    texts = sorted({" ".join(paragraph.split()) for topic in topics.values() for paragraph in topic.split("\n\n")})
    encodings = real_tokenizer().backend_tokenizer.encode_batch(texts, add_special_tokens=False)
    return [(text, len(encoding)) for text, encoding in zip(texts, encodings, strict=True) if text]
