"""Lets FlashInfer compile its kernels in a conda environment, for training and for serving."""

import os
from pathlib import Path

# Conda keeps CUDA's driver stub and headers where the compiler does not look.
_CUDA_FOLDERS = {"LIBRARY_PATH": "lib/stubs", "CPATH": "targets/x86_64-linux/include"}


def compiler_variables(prefix: Path) -> dict[str, str]:
    """Return the compiler's search paths, with the CUDA folders of the environment at `prefix` added."""
    return {
        name: os.pathsep.join(filter(None, [os.environ.get(name), str(prefix / folder)]))
        for name, folder in _CUDA_FOLDERS.items()
        if (prefix / folder).is_dir()
    }
