"""The settings of `filter` and `score`, and the FILE.env that they may come from."""

import difflib
import os
import re
from collections.abc import Sequence

from contextpilot.clients.keys import KEY_VARIABLES
from contextpilot.files import read_text
from contextpilot.settings.loading import environment
from contextpilot.settings.loading.compose import parse_overrides
from contextpilot.settings.loading.env_file import read_env_file
from contextpilot.settings.loading.environment import Variables

# Read by the libraries that a run uses, or by the vLLM that it starts.
_PASSED_ON = re.compile(
    r"(HF|TRANSFORMERS|TOKENIZERS|CUDA|NCCL|GLOO|VLLM|TORCH|PYTORCH|TRITON|OMP|MKL|SSL|LD|XDG)_\w+"
    r"|\w+_PROXY|PYTHON\w+|TMPDIR",
)


def load_run_file(path: str) -> list[str]:
    """Adds a FILE.env to the environment, which wins. Returns a notice for each name in it that nothing here reads."""
    values, known = read_env_file(path), [*environment.FILTER, *KEY_VARIABLES, "PREFLIGHT_ONLY", "ENV_FILE"]
    for name, value in values.items():
        os.environ.setdefault(name, value)
    referred_to = [name.upper() for name in re.findall(r"\$\{(\w+)", read_text(path, "the environment file"))]
    notices = []
    for name in dict.fromkeys(map(str.upper, values)):
        passed_on = _PASSED_ON.fullmatch(name) and not difflib.get_close_matches(name, known, n=1, cutoff=0.9)
        if not (name in known or name in referred_to or passed_on):
            hint = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, known, 1, 0.75))
            notices.append(f"Notice: {name} in {path} means nothing to the filter, and is ignored.{hint}")
    return notices


def given_keys(overrides: Sequence[str], variables: Variables) -> set[str]:
    """The keys that the user has set, on the command line or in the environment."""
    set_variables = {key for name, (key, _) in variables.items() if os.environ.get(name, "").strip()}
    return set_variables | {override.key_or_group for override in parse_overrides(overrides)}
