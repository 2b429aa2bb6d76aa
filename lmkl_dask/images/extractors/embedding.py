"""Embeddings of images from a pretrained network."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError
from lmkl_dask.images.extractors import pretrained
from lmkl_dask.images.extractors.base import Extractor, View


@dataclass(frozen=True, eq=False)
class Embedding(Extractor):
    """`model` is a name on the Hugging Face Hub, or a folder.

    What is learned is the embedding of a test pattern, which shows if the weights have changed,
    and the bytes of the Hub's revision.
    """

    kind = "embedding"
    model: str = "facebook/dinov2-small"

    def __post_init__(self) -> None:
        if not isinstance(self.model, str) or not self.model:
            raise InputError(f"Extractor 'embedding': model must be a name, not {self.model!r}.")
        object.__setattr__(self, "model", pretrained.absolute(self.model))

    @property
    def name(self) -> str:
        return re.sub(r"\W", "_", Path(self.model).name)

    def learn(self, samples: Sequence[Array]) -> dict[str, Array]:
        with pretrained.LOCK:
            revision = pretrained.revision_of(self.model)
        learned = {"pattern": _network(self.model, revision).pattern}
        return learned | ({"revision": np.array([*bytes.fromhex(revision)])} if revision else {})

    def views(self) -> list[View]:
        return [View(self.name, len(self.learned["pattern"]), "rbf")]

    def describe(self, image: Image.Image) -> list[Array]:
        revision = bytes(map(int, self.learned.get("revision", []))).hex()
        network = _network(self.model, revision or None)
        pretrained.require_same_weights(self.model, network.pattern, self.learned["pattern"])
        return [network.embed(image)]


class _Network:
    def __init__(self, name: str, revision: str | None) -> None:
        self._name = name
        self._processor, model, self._has_pooler = pretrained.load(
            name, "AutoImageProcessor", revision
        )
        self._device = model.device
        # CLIP and SigLIP have a tower for images beside the one for text.
        self._forward = getattr(model, "get_image_features", model)
        if self._forward is model and model.main_input_name != "pixel_values":
            raise InputError(f"The pretrained model {name} does not take images alone.")
        self._masks = hasattr(model.config, "mask_ratio")
        if self._masks:  # a masked autoencoder would hide and shuffle patches at random
            import torch

            model.config.mask_ratio = 0.0
            patches = model.embeddings.patch_embeddings.num_patches
            self._in_order = torch.arange(patches)[None].float()
        self._has_class_token = hasattr(getattr(model, "embeddings", None), "cls_token")

    @cached_property
    def pattern(self) -> Array:
        rows, cols, bands = np.indices((224, 224, 3))
        return self.embed(Image.fromarray(((rows * (bands + 1)) ^ cols).astype(np.uint8)))

    def embed(self, image: Image.Image) -> Array:
        """One image at a time, so that its embedding does not depend on its neighbours."""
        # A sliver would be scaled up until its short side fills the network's input.
        longest = 8 * min(image.size)
        image = image.resize((min(image.width, longest), min(image.height, longest)))
        inputs = self._processor(images=image, return_tensors="pt")
        if self._masks:
            inputs["noise"] = self._in_order
        with pretrained.inference():
            output = self._forward(**inputs.to(self._device))
        tokens = output.get("last_hidden_state")
        if self._has_pooler and output.get("pooler_output") is not None:
            vector = output.pooler_output
        elif tokens is None or tokens.ndim != 3:
            raise InputError(f"The pretrained model {self._name} gives no vector per image.")
        elif self._has_class_token and not self._masks:
            vector = tokens[:, 0]
        else:
            vector = tokens[:, int(self._has_class_token) :].mean(dim=1)
        return vector.cpu().numpy().ravel().copy()


_cached_network = lru_cache(maxsize=4)(_Network)


def _network(name: str, revision: str | None) -> _Network:
    with pretrained.LOCK:
        return _cached_network(name, revision)
