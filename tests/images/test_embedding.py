"""On tiny random networks, so that nothing is downloaded."""

from contextlib import nullcontext
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.preprocessing import normalize

from lmkl_dask import read
from lmkl_dask.catalogue import text
from lmkl_dask.errors import InputError
from lmkl_dask.images import extract
from lmkl_dask.images.extractors import embedding, pretrained
from lmkl_dask.images.records import require_same_extractors, view_attributes

SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
VISION = SIZES | {"image_size": 32, "patch_size": 16}


def needs_extra(test):
    """Slow as well, since importing PyTorch and Transformers takes seconds."""
    absent = pytest.mark.skipif(not find_spec("transformers"), reason="needs the embeddings extra")
    return pytest.mark.slow(absent(test))


def save_network(folder, seed=0, pooler=True):
    import torch

    transformers = pretrained.import_library()
    torch.manual_seed(seed)
    config = transformers.ViTConfig(**VISION)
    network = transformers.ViTModel(config, add_pooling_layer=pooler).eval()
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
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
@pytest.mark.parametrize("family", ["CLIP", "Siglip", "ViTMAE", "IJepa"])
def test_two_towers_and_encoders_without_a_pooler(family, photos, tmp_path):
    transformers = pretrained.import_library()
    towers = family in ("CLIP", "Siglip")
    settings = {"vision_config": VISION, "text_config": SIZES} if towers else VISION
    config = getattr(transformers, f"{family}Config")(**settings)
    extra = {"add_pooling_layer": False} if family == "IJepa" else {}
    network = getattr(transformers, f"{family}Model")(config, **extra).eval()
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    network.save_pretrained(tmp_path / "net")
    processor.save_pretrained(tmp_path / "net")
    found = extract(photos, features=str(tmp_path / "net"))["net"][0]

    config.mask_ratio = 0.0
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path / "net")
    inputs = processor(Image.open(photos / "level/0.png"), return_tensors="pt")
    if towers:
        pooled = network.vision_model(**inputs).pooler_output[0]
        expected = network.visual_projection(pooled) if family == "CLIP" else pooled
    else:
        expected = network(**inputs).last_hidden_state[0, -4:].mean(dim=0)
    assert_allclose(found, expected.detach().numpy(), atol=1e-5)


@needs_extra
def test_a_timm_model(photos, tmp_path):
    pretrained.import_library()
    import timm

    network = timm.create_model("test_resnet").eval()
    timm.models._hub.save_for_hf(network, tmp_path / "net", safe_serialization=True)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    pixels = prepare(Image.open(photos / "level/0.png"))[None]
    expected = network.forward_head(network.forward_features(pixels), pre_logits=True)[0]
    found = extract(photos, features=str(tmp_path / "net"))["net"][0]
    assert_allclose(found, expected.detach().numpy(), atol=1e-5)


def save_text_network(folder):
    transformers = pretrained.import_library()
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red", "mug", "boot"]
    tokenizer = transformers.BertTokenizer({word: at for at, word in enumerate(words)})
    network = transformers.BertModel(transformers.BertConfig(vocab_size=8, **SIZES)).eval()
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return lambda words: network(**tokenizer(words, return_tensors="pt"))[0][0].detach().numpy()


@needs_extra
def test_text_is_the_mean_of_its_tokens_where_the_model_says_nothing_else(tmp_path):
    tokens = save_text_network(tmp_path / "net")
    rows = pd.DataFrame({"title": ["red mug", None, "boot " * 600], "label": [0, 1, 0]})
    found = read(rows, text="title", text_model=tmp_path / "net")["title"].values
    assert_allclose(found[0], tokens("red mug").mean(axis=0), atol=1e-5)
    assert np.isnan(found).all(axis=1).tolist() == [False, True, False]


@needs_extra
def test_networks_and_their_inputs_go_to_a_gpu(photos, tmp_path, monkeypatch):
    """PyTorch's device "meta" stands in. It refuses inputs from elsewhere, and has no values."""
    import torch

    save_network(tmp_path / "net")
    save_text_network(tmp_path / "words")
    # Transformers would look at the mask's values.
    monkeypatch.setattr(torch.Tensor, "__bool__", lambda one: one.is_meta or bool(one.item()))
    move, cpu, fetched = torch.nn.Module.to, torch.Tensor.cpu, []

    def fetch(tensor):
        fetched.append(tensor.device.type)
        return torch.ones(tensor.shape) if tensor.is_meta else cpu(tensor)

    def to(network, place=None, **options):
        return move(network, "meta" if place == "cuda" else place, **options)

    monkeypatch.setattr(pretrained, "has_gpu", lambda: True)
    monkeypatch.setattr(pretrained, "taking_turn", nullcontext)
    monkeypatch.setattr(torch.nn.Module, "to", to)
    monkeypatch.setattr(torch.Tensor, "cpu", fetch)
    extract(photos, features=str(tmp_path / "net"))
    assert set(fetched) == {"meta"}
    fetched.clear()
    text.learn("title", np.array(["mug"], object), str(tmp_path / "words"))
    assert "meta" in fetched


@needs_extra
def test_a_text_models_pooling_limit_prompt_and_normalisation_apply(tmp_path):
    tokens = save_text_network(folder := tmp_path / "net")
    library = pretrained.import_library("sentence_transformers")
    parts = library.sentence_transformer.modules
    body = parts.Transformer(str(folder), max_seq_length=5)
    modules = [body, parts.Pooling(SIZES["hidden_size"], "cls"), parts.Normalize()]
    prompts = {"prompts": {"short": "red "}, "default_prompt_name": "short"}
    library.SentenceTransformer(modules=modules, **prompts).save(str(folder := tmp_path / "model"))
    cells = np.array(["mug boot mug mug", "boot"], object)
    record = text.learn("title", cells, str(folder))
    expected = normalize([tokens("red mug boot")[0], tokens("red boot")[0]])
    assert_allclose(text.features(cells, record), expected, atol=1e-5)
    # Earlier releases took the mean of the tokens, and recorded no revision.
    pattern = tokens("The quick brown").mean(axis=0).tolist()
    older = text.features(cells, {"model": str(folder), "pattern": pattern})
    assert_allclose(
        older, [tokens(cut).mean(axis=0) for cut in ("mug boot mug", "boot")], atol=1e-5
    )
    (folder / "1_Pooling/pytorch_model.bin").touch()
    with pytest.raises(InputError, match="is a pickle"):
        text.learn("title", cells, str(folder))


@needs_extra
def test_a_text_model_that_lacks_weights_is_refused(tmp_path):
    save_text_network(tmp_path)
    weights = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    del weights["embeddings.word_embeddings.weight"]
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="lacks some of its weights"):
        text.learn("title", np.array(["mug"], object), str(tmp_path))


@needs_extra
def test_changed_weights_are_noticed(photos, tmp_path):
    save_network(tmp_path / "net")
    data = extract(photos, features=str(tmp_path / "net"))
    save_network(tmp_path / "net", seed=1)
    with pytest.raises(InputError, match="not the one that these features were made with"):
        extract(photos, like=data)


@needs_extra
def test_features_whose_network_was_recorded_by_a_relative_folder(photos, tmp_path, monkeypatch):
    save_network(tmp_path / "networks" / "net")
    monkeypatch.chdir(tmp_path)
    stored = extract(photos, features=[{"kind": "embedding", "model": "networks/net"}]).compute()
    stored["net"].attrs["extractor"]["settings"]["model"] = "networks/net"  # as version 0.1 did
    trained, again = view_attributes(stored), view_attributes(extract(photos, like=stored))
    assert again != trained
    require_same_extractors(trained, again)
    again["net"]["extractor"]["settings"]["model"] += "2"
    with pytest.raises(InputError, match="other settings"):
        require_same_extractors(trained, again)


@needs_extra
def test_pickled_weights_are_not_loaded(photos, tmp_path):
    save_network(tmp_path / "net")
    (tmp_path / "net/model.safetensors").rename(tmp_path / "net/pytorch_model.bin")
    with pytest.raises(InputError, match=r"Cannot load.*safetensors"):
        extract(photos, features=str(tmp_path / "net"))


def test_the_error_without_the_extra_says_what_to_install(photos, monkeypatch):
    monkeypatch.setattr(pretrained, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"lmkl-dask\[embeddings\]"):
        extract(photos, features="some/model")
