"""Refuses another torch before the extension is loaded: LibTorch keeps no ABI between releases."""

import re

import torch

from gradsmith._build import TORCH_VERSION

if re.findall(r"\d+", torch.__version__)[:3] != TORCH_VERSION.split("."):
    raise ImportError(
        f"gradsmith was built for torch {TORCH_VERSION}, but this is torch {torch.__version__}. "
        "Install gradsmith again from source in this environment, with "
        "`pip install --force-reinstall --no-deps --no-cache-dir`."
    )
