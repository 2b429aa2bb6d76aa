"""Loads and runs pretrained networks. PyTorch and Transformers are an optional extra."""

import threading
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError

LOCK = threading.Lock()
"""Held while loading, so that a process loads a network once however many threads ask."""

_EXTRA = "pip install 'lmkl-dask[embeddings]'"
_TOLERANCE = 0.01
"""Far above the rounding of another processor, far below the effect of other weights."""


def absolute(name: str) -> str:
    """Workers, and later predictions, run in other folders."""
    local = name.startswith((".", "~")) or Path(name, "config.json").exists()
    return str(Path(name).expanduser().resolve()) if local else name


def import_transformers() -> Any:
    if not (find_spec("torch") and find_spec("transformers")):
        raise InputError(f"Embeddings need an extra, on every worker: {_EXTRA}")
    try:
        if find_spec("torchvision"):
            import_module("torchvision")
    except RuntimeError:
        # PyPI's torchvision cannot load its detection operators into a CPU build of PyTorch, and
        # then breaks Transformers too. Embeddings never call them, so their names are enough.
        for operator in ("nms", "qnms"):
            schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
            import_module("torch").library.define(f"torchvision::{operator}", schema)
    return import_module("transformers")


def load(name: str, preprocessor: str) -> tuple[Any, Any, bool]:
    """The model's preprocessor of that class, the model, and whether its pooler has weights."""
    library = import_transformers()
    # Safetensors alone, and no code from the model's folder: neither can run anything.
    try:
        prepare = getattr(library, preprocessor).from_pretrained(name, trust_remote_code=False)
        config = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
        # timm saves this argument, and Transformers gives it a second time.
        (getattr(config, "model_args", None) or {}).pop("num_classes", None)
        model, report = library.AutoModel.from_pretrained(
            name,
            config=config,
            use_safetensors=True,
            trust_remote_code=False,
            dtype="float32",
            output_loading_info=True,
        )
    except (OSError, ValueError, ImportError) as error:
        remedy = f" Install the extra: {_EXTRA}" if isinstance(error, ImportError) else ""
        cause = " ".join(str(error).split())
        raise InputError(f"Cannot load the pretrained model {name}: {cause}{remedy}") from None
    # Weights that a file lacks are random. Only a pooler can be done without.
    missing = sorted(report["missing_keys"])
    if needed := [key for key in missing if not key.startswith("pooler.")]:
        raise InputError(f"The pretrained model {name} lacks weights, such as {needed[0]}.")
    return prepare, model, not missing


def run(network: Callable[..., Any], inputs: Mapping[str, Any]) -> Any:
    """On one thread, as each task has one core."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode():
            return network(**inputs)
    finally:
        torch.set_num_threads(threads)


def require_same_weights(name: str, now: Array, then: Array) -> None:
    """Judged by the embedding of one fixed input."""
    if now.shape != then.shape or np.linalg.norm(now - then) > _TOLERANCE * np.linalg.norm(now):
        raise InputError(
            f"The pretrained model {name} is not the one that these features were made with. "
            "Restore its weights, or extract and train anew."
        )
