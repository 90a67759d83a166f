"""For `model.external_lib`: while the file `stall` exists, a rank writes half of the optimizer's file and hangs."""

import os
import time
from pathlib import Path

import torch

_save = torch.save


def _save_or_stall(state, path, *arguments, **options):
    _save(state, path, *arguments, **options)
    if "optim_world_size" in str(path) and Path("stall").exists():
        os.truncate(path, os.path.getsize(path) // 2)
        Path("stall").rename("stalled")
        time.sleep(600)


torch.save = _save_or_stall
