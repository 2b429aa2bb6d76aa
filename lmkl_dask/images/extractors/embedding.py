"""Embeddings from a pretrained network. PyTorch and Transformers are an optional extra."""

import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError
from lmkl_dask.images.extractors.base import Extractor, View

_loading = threading.Lock()
_TOLERANCE = 0.01
"""Far above the rounding of another processor, far below the effect of other weights."""


@dataclass(frozen=True, eq=False)
class Embedding(Extractor):
    """`model` is a name on the Hugging Face Hub, or a folder.

    What is learned is the embedding of a test pattern, which shows if the weights have changed.
    """

    kind = "embedding"
    model: str = "facebook/dinov2-small"

    def __post_init__(self) -> None:
        if not isinstance(self.model, str) or not self.model:
            raise InputError(f"Extractor 'embedding': model must be a name, not {self.model!r}.")
        if self.model.startswith((".", "~")):
            # Workers, and later predictions, run in other folders.
            object.__setattr__(self, "model", str(Path(self.model).expanduser().resolve()))

    @property
    def name(self) -> str:
        return re.sub(r"\W", "_", Path(self.model).name)

    def learn(self, samples: Sequence[Array]) -> dict[str, Array]:
        return {"pattern": _network(self.model).pattern}

    def views(self) -> list[View]:
        return [View(self.name, len(self.learned["pattern"]), "rbf")]

    def describe(self, image: Image.Image) -> list[Array]:
        network, then = _network(self.model), self.learned["pattern"]
        now = network.pattern
        if now.shape != then.shape or np.linalg.norm(now - then) > _TOLERANCE * np.linalg.norm(now):
            raise InputError(
                f"The pretrained model {self.model} is not the one that these features were made "
                "with. Restore its weights, or extract and train anew."
            )
        return [network.embed(image)]


class _Network:
    def __init__(self, name: str) -> None:
        if not (find_spec("torch") and find_spec("transformers")):
            raise InputError(
                "Embeddings need an extra, on every worker: pip install 'lmkl-dask[embeddings]'"
            )
        from transformers import AutoImageProcessor, AutoModel

        # Safetensors alone, and no code from the model's folder: neither can run anything.
        try:
            self._processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            self._model, report = AutoModel.from_pretrained(
                name,
                use_safetensors=True,
                trust_remote_code=False,
                dtype="float32",
                output_loading_info=True,
            )
        except (OSError, ValueError, ImportError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"Cannot load the pretrained model {name}: {cause}") from None
        if self._model.main_input_name != "pixel_values":
            raise InputError(f"The pretrained model {name} does not take images alone.")
        # Weights that a file lacks are random. Only a pooler can be done without.
        missing = sorted(report["missing_keys"])
        if needed := [key for key in missing if not key.startswith("pooler.")]:
            raise InputError(f"The pretrained model {name} lacks weights, such as {needed[0]}.")
        self._name, self._has_pooler = name, not missing

    @cached_property
    def pattern(self) -> Array:
        rows, cols, bands = np.indices((224, 224, 3))
        return self.embed(Image.fromarray(((rows * (bands + 1)) ^ cols).astype(np.uint8)))

    def embed(self, image: Image.Image) -> Array:
        """One image at a time, so that its embedding does not depend on its neighbours."""
        import torch

        # A sliver would be scaled up until its short side fills the network's input.
        longest = 8 * min(image.size)
        image = image.resize((min(image.width, longest), min(image.height, longest)))
        inputs = self._processor(images=image, return_tensors="pt")
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            with torch.inference_mode():
                output = self._model(**inputs)
        finally:
            torch.set_num_threads(threads)
        if output.get("pooler_output") is None:
            raise InputError(f"The pretrained model {self._name} gives no vector per image.")
        vector = output.pooler_output if self._has_pooler else output.last_hidden_state[:, 0]
        return vector.numpy().ravel().copy()


_cached_network = lru_cache(maxsize=4)(_Network)


def _network(name: str) -> _Network:
    """Once per process, however many threads ask."""
    with _loading:
        return _cached_network(name)
