"""Loads and runs pretrained networks. PyTorch and Transformers are an optional extra."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError
from lmkl_dask.execution.gpus import import_torch, taking_turn

LOCK = threading.RLock()
"""Held while loading, so that a process loads a network once however many threads ask."""

_EXTRA = "pip install 'lmkl-dask[embeddings]'"
_CONFIGS = ("config.json", "modules.json")
_TOLERANCE = 0.01
"""Far above the rounding of another processor, far below the effect of other weights."""


def absolute(name: str) -> str:
    """Make a model's folder absolute, since workers and later predictions run in others."""
    local = name.startswith((".", "~")) or any(Path(name, file).exists() for file in _CONFIGS)
    return str(Path(name).expanduser().resolve()) if local else name


def import_library(name: str = "transformers") -> Any:
    if not (find_spec("torch") and find_spec(name)):
        raise InputError(f"Embeddings need an extra, on every worker: {_EXTRA}")
    # Else Transformers asks a public service to convert a model that has no safetensors.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    try:
        if find_spec("torchvision"):
            import_module("torchvision")
    except RuntimeError:
        # PyPI's torchvision cannot load its detection operators into a CPU build of PyTorch, and
        # then breaks Transformers too. Embeddings never call them, so their names are enough.
        for operator in ("nms", "qnms"):
            schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
            import_module("torch").library.define(f"torchvision::{operator}", schema)
    return import_module(name)


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Tells why a model cannot be loaded, as a fault in the input."""
    try:
        yield
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        remedy = f" Install the extra: {_EXTRA}" if isinstance(error, ImportError) else ""
        cause = " ".join(str(error).split())
        raise InputError(f"Cannot load the pretrained model {name}: {cause}{remedy}") from None


def load(name: str, preprocessor: str, revision: str | None = None) -> tuple[Any, Any, bool]:
    """The model's preprocessor of that class, the model, and whether its pooler has weights."""
    library = import_library()
    # Safetensors alone, and no code from the model's folder: neither can run anything.
    source = {"revision": revision or "main", "trust_remote_code": False}
    with loading(name), _without_load_report(library):
        prepare = getattr(library, preprocessor).from_pretrained(name, **source)
        config = library.AutoConfig.from_pretrained(name, **source)
        # timm saves this argument, and Transformers gives it a second time.
        (getattr(config, "model_args", None) or {}).pop("num_classes", None)
        model, report = library.AutoModel.from_pretrained(
            name,
            config=config,
            use_safetensors=True,
            dtype="float32",
            output_loading_info=True,
            **source,
        )
    # Weights that a file lacks are random. Only a pooler can be done without.
    missing = sorted(report["missing_keys"])
    if needed := [key for key in missing if not key.startswith("pooler.")]:
        raise InputError(f"The pretrained model {name} lacks weights, such as {needed[0]}.")
    return prepare, placed(model), not missing


@contextmanager
def _without_load_report(library: Any) -> Iterator[None]:
    """It lists unused weights as if they were a fault. `load` checks those that matter."""
    level = library.logging.get_verbosity()
    library.logging.set_verbosity_error()
    try:
        yield
    finally:
        library.logging.set_verbosity(level)


def revision_of(name: str) -> str | None:
    """The commit that a name on the Hugging Face Hub stands for now. A folder has none."""
    if Path(name).is_absolute():
        return None
    with loading(name):
        # The cache has a folder for each commit.
        return Path(import_library().utils.cached_file(name, "config.json")).parent.name


def has_gpu() -> bool:
    return import_torch().cuda.is_available()


def placed(network: Any) -> Any:
    """Move a network to this process's GPU, if it has one."""
    if not has_gpu():
        return network
    with taking_turn("cuda"):
        return network.to("cuda")


@contextmanager
def inference() -> Iterator[None]:
    """Run networks without gradients and on one thread, as each task has one core."""
    torch = import_torch()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode(), taking_turn("cuda") if has_gpu() else nullcontext():
            yield
    finally:
        torch.set_num_threads(threads)


def are_alike(now: Array, then: Array) -> bool:
    """Whether two embeddings of one fixed input come from the same weights."""
    limit = _TOLERANCE * np.linalg.norm(now)
    return now.shape == then.shape and bool(np.linalg.norm(now - then) <= limit)


def require_same_weights(name: str, now: Array, then: Array) -> None:
    if not are_alike(now, then):
        raise InputError(
            f"The pretrained model {name} is not the one that these features were made with. "
            "Restore its weights, or extract and train anew."
        )
