"""However a run ends, it takes its processes along."""

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Iterator
from types import FrameType

import psutil

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 5


class StopSignals:
    """Makes the first stop signal a KeyboardInterrupt, the only exception that Ray lets out of a wait."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._others = set(psutil.Process().children(recursive=True))
        # Under nohup, a hang-up must stay ignored.
        self._caught = [number for number in _SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]

    def catch(self) -> None:
        """Call it again after `ray.init`, which takes SIGTERM for itself."""
        for number in self._caught:
            signal.signal(number, self._handle)

    def _handle(self, number: int, _: FrameType | None) -> None:
        if self.received is None:
            self.received = number
            raise KeyboardInterrupt
        # An impatient second signal hurries the shutdown, and must not cut it short.
        self.end_processes(signal.SIGKILL)
        os._exit(128 + self.received)

    def end_processes(self, first: signal.Signals) -> None:
        for number in (first, signal.SIGKILL, signal.SIGKILL):
            ours = [process for process in psutil.Process().children(recursive=True) if process not in self._others]
            for process in ours:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
            psutil.wait_procs(ours, _GRACE_SECONDS)


@contextlib.contextmanager
def owning_processes() -> Iterator[StopSignals]:
    """Ends every process that was started inside, however deep, on the way out."""
    handlers = {number: signal.getsignal(number) for number in _SIGNALS}
    signals = StopSignals()
    _adopt_orphans(True)
    signals.catch()
    try:
        yield signals
    except BaseException:
        # What a library makes of an interrupt, or of its children dying from the same Ctrl-C, is not the cause.
        if signals.received is None:
            raise
    finally:
        signals.end_processes(signal.SIGTERM)
        _adopt_orphans(False)
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if signals.received is not None:
        print(f"contextpilot: stopped by {signal.Signals(signals.received).name}.", file=sys.stderr)
        raise SystemExit(128 + signals.received)


def _adopt_orphans(adopt: bool) -> None:
    """A worker whose Ray daemon has gone would otherwise pass to init, out of our sight."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, int(adopt), 0, 0, 0)
