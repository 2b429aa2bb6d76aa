"""On tiny random networks, so that nothing is downloaded."""

from importlib.util import find_spec

import pytest
from numpy.testing import assert_allclose
from PIL import Image

from lmkl_dask.errors import InputError
from lmkl_dask.images import extract
from lmkl_dask.images.extractors import embedding

needs_extra = pytest.mark.skipif(not find_spec("transformers"), reason="needs the embeddings extra")


def save_network(folder, seed=0, pooler=True):
    import torch
    import transformers

    torch.manual_seed(seed)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 32, "patch_size": 16}
    config = transformers.ViTConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
    network = transformers.ViTModel(config, add_pooling_layer=pooler).eval()
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    embedding._cached_network.cache_clear()
    return lambda path: network(**processor(Image.open(path), return_tensors="pt"))


@needs_extra
@pytest.mark.parametrize("pooler", [True, False])
def test_the_embedding_never_passes_through_weights_that_the_file_lacks(photos, tmp_path, pooler):
    output = save_network(tmp_path / "tiny-net", pooler=pooler)(photos / "level/0.png")
    expected = output.pooler_output[0] if pooler else output.last_hidden_state[0, 0]
    data = extract(photos, features=str(tmp_path / "tiny-net"))
    assert_allclose(data["tiny_net"][0], expected.detach().numpy(), atol=1e-5)


@needs_extra
def test_changed_weights_are_noticed(photos, tmp_path):
    save_network(tmp_path / "net")
    data = extract(photos, features=str(tmp_path / "net"))
    save_network(tmp_path / "net", seed=1)
    with pytest.raises(InputError, match="not the one that these features were made with"):
        extract(photos, like=data)


@needs_extra
def test_pickled_weights_are_not_loaded(photos, tmp_path):
    save_network(tmp_path / "net")
    (tmp_path / "net/model.safetensors").rename(tmp_path / "net/pytorch_model.bin")
    with pytest.raises(InputError, match=r"Cannot load.*safetensors"):
        extract(photos, features=str(tmp_path / "net"))


def test_the_error_without_the_extra_says_what_to_install(photos, monkeypatch):
    monkeypatch.setattr(embedding, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"lmkl-dask\[embeddings\]"):
        extract(photos, features="some/model")
