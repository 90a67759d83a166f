"""A server as a child process, with its output in a file."""

import asyncio
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from contextpilot.errors import UserError
from contextpilot.files import expand_home

_POLL_SECONDS = 0.1
_TAIL_BYTES, _TAIL_LINES, _ERROR_LINES = 1 << 18, 20, 3


@dataclass(frozen=True)
class ServerProcess:
    keeper: subprocess.Popen[bytes]
    log: Path
    log_start: int
    """Where this run's output begins."""

    async def exit_code(self) -> int:
        while self.keeper.poll() is None:
            await asyncio.sleep(_POLL_SECONDS)
        return self.keeper.returncode

    def log_tail(self) -> str:
        """The log's end and its first errors: vLLM ends on its front end's traceback, far below its engine's."""
        try:
            with self.log.open("rb") as file:
                file.seek(max(self.log_start, self.log.stat().st_size - _TAIL_BYTES))
                lines = file.read().decode(errors="replace").strip().splitlines()
        except OSError as error:
            return f"Its log {self.log} cannot be read: {error.strerror}."
        errors = [line for line in lines[:-_TAIL_LINES] if "Error: " in line][:_ERROR_LINES]
        shown = [*errors, *(["..."] if errors else []), *lines[-_TAIL_LINES:]]
        return "\n".join([f"The end of {self.log}:", *(f"  {line[:500]}" for line in shown)])


@contextmanager
def running(command: Sequence[str], variables: Mapping[str, str], log_file: str | None) -> Iterator[ServerProcess]:
    """Run `command`. On exit, block until all its processes have ended, so that no cancellation cuts that short."""
    with _open_log(log_file) as log:
        start = log.tell()
        # In a session of its own, so that it outlives a signal to our whole group and cleans up.
        keeper = subprocess.Popen(
            [sys.executable, "-m", "contextpilot.serving.vllm.keeper", *command],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=variables,
            start_new_session=True,
        )
    try:
        yield ServerProcess(keeper, Path(log.name), start)
    finally:
        keeper.communicate()


def _open_log(name: str | None) -> IO[bytes]:
    if name is None:
        return tempfile.NamedTemporaryFile(prefix="contextpilot-vllm-", suffix=".log", delete=False)
    path = expand_home(name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("ab")
    except OSError as error:
        raise UserError(f"Cannot write contextpilot.serve.log_file={name}: {error.strerror}.") from error
