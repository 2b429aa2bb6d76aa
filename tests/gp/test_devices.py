"""The GPU path, with PyTorch's CPU tensors and made-up GPUs in place of real ones."""

import gc
import pickle
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from dask.sizeof import sizeof
from numpy.testing import assert_allclose, assert_array_equal

from lmkl_dask import train
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.errors import InputError
from lmkl_dask.execution.gpus import gpu_of, taking_turn
from lmkl_dask.execution.session import current_session
from lmkl_dask.gp.kernel import torch_device
from lmkl_dask.gp.kernel.torch_device import TorchDevice
from lmkl_dask.gp.solvers.iterative.conjugate_gradients import ConjugateGradients
from tests.gp.test_iterative import HELD, ITERATIVE, WIDE, coefficients, dense_coefficients
from tests.problems import blobs, classifier, regressor, waves

torch = pytest.importorskip("torch")
ON_TORCH = ITERATIVE | {"device": "torch:cpu"}


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(TorchDevice, "tile_size", 80)


@pytest.fixture
def moved(monkeypatch):
    """The numbers that go "up" to the device and "down" from it.

    As on a GPU, a tensor never turns into an array by itself.
    """
    counts, from_numpy, get = Counter(), torch.from_numpy, TorchDevice.get

    def up(array):
        counts["up"] += array.size
        return from_numpy(array)

    def down(self, tensor):
        counts["down"] += tensor.numel()
        return get(self, tensor).copy()

    monkeypatch.setattr(torch, "from_numpy", up)
    monkeypatch.setattr(TorchDevice, "get", down)
    monkeypatch.setattr(torch.Tensor, "__array__", lambda *_, **__: pytest.fail("A hidden copy."))
    return counts


OTHER_KERNELS = {
    "a": ["laplacian", "linear", "polynomial", "heavy_tailed"],
    "b": ["chi2", "intersection", "additive_chi2"],
}


@pytest.mark.parametrize(
    ("kernels", "classes"), [(None, 70), (OTHER_KERNELS, 3)], ids=["rbf", "others"]
)
@pytest.mark.slow
def test_pytorch_equals_numpy(kernels, classes, moved):
    views, labels = blobs(210, classes, **WIDE)
    views["b"], settings = np.abs(views["b"]), ITERATIVE | {"kernels": kernels, "rank": 2}
    views["a"][::9] = np.nan
    models = [classifier(**settings, device=at).fit(views, labels) for at in ("cpu", "torch:cpu")]
    assert_allclose(*map(coefficients, models), atol=1e-6)
    assert_allclose(*(model.predict_proba(views) for model in models), atol=1e-7)


def test_a_pass_moves_nothing_that_grows_with_the_samples(moved, monkeypatch):
    step, in_passes = ConjugateGradients.step, []

    def counted(self, now, guess=()):
        before = moved.total()
        after = step(self, now, guess)
        in_passes.append(moved.total() - before)
        return after

    monkeypatch.setattr(ConjugateGradients, "step", counted)
    model = regressor(**ON_TORCH, precision="float32").fit(*waves(500))
    assert model.residual_ < 0.002 and model.plan_.panel_size < 250 and len(in_passes) > 2
    assert max(in_passes[1:]) < 50
    # Over the whole fit, neither the factors nor the tiles travel.
    assert moved.total() < 500 * model.plan_.region_size / 4
    gc.collect()
    assert not torch_device._UPLOADED


def test_variances_from_the_regions_are_made_on_the_device(moved, monkeypatch):
    monkeypatch.setattr("lmkl_dask.gp.solvers.regions.posterior.EXACT_UP_TO", 0)
    model, new = regressor(**ITERATIVE).fit(*waves(300)), waves(100, seed=1)[0]
    expected, inverse_root, made = model.posterior(new), TorchDevice.inverse_root, []
    monkeypatch.setattr(TorchDevice, "inverse_root", lambda *a: made.append(1) or inverse_root(*a))
    model.device = "torch:cpu"
    assert_allclose(model.posterior(new)["latent_variance"], expected["latent_variance"], atol=1e-8)
    moved.clear()
    factors = len(made)
    model.posterior(new)
    assert 0 < factors == len(made) and moved.total() < 300 * model.plan_.region_size / 4


def test_dask_can_weigh_move_and_add_what_a_device_holds(moved):
    from distributed.protocol import deserialize_bytes, serialize_bytes

    device, array = TorchDevice("cpu"), np.arange(1000.0)
    held = device.hold(device.put(array) * 2)
    assert sizeof([held]) > array.nbytes
    for arrived in (pickle.loads(pickle.dumps(held)), deserialize_bytes(serialize_bytes(held))):
        assert type(arrived) is np.ndarray
        assert_array_equal(arrived, 2 * array)
    moved.clear()
    total = arrived + held + arrived
    assert moved == {"up": 1000}
    assert_array_equal(np.asarray(total), 6 * array)


@pytest.mark.slow
def test_workers_solve_and_checkpoint_on_their_devices(client, tmp_path):
    views, y = waves(200)
    model = train(make_dataset(views, y), tmp_path / "run", **ON_TORCH)
    assert model.plan_.panel_size < 200
    assert_allclose(coefficients(model), dense_coefficients(model, y[:, None]), atol=1e-6)
    names = {worker["name"] for worker in client.scheduler_info()["workers"].values()}
    assert set(current_session().ask_workers(lambda name: name).values()) == names


def test_a_device_refuses_what_it_cannot_run():
    views, labels = blobs()
    kernels = {"a": {"kind": "sum", "kernels": ["rbf", "linear"]}}
    with pytest.raises(InputError, match='runs only with device="cpu"'):
        classifier(**HELD, device="torch:cpu", kernels=kernels).fit(views, labels)
    if not torch.cuda.is_available():
        with pytest.raises(InputError, match="finds no GPU"):
            classifier(device="cuda").fit(views, labels)


def test_every_worker_must_have_a_gpu():
    session = SimpleNamespace(ask_workers=lambda _: {"first": ("GPU-0", 2**34), "second": None})
    with pytest.raises(InputError, match="no GPU in second"):
        TorchDevice("cuda").check(session, None)


def test_the_workers_of_a_host_take_its_gpus_in_turn(monkeypatch):
    gpus = [SimpleNamespace(uuid=letter, total_memory=1) for letter in "abc"]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", gpus.__len__)
    monkeypatch.setattr(torch.cuda, "get_device_properties", gpus.__getitem__)
    names = [0, 1, 2, 3, "node7-1", "tcp://127.0.0.1:40001", None]
    assert "".join(gpu_of(name).uuid for name in names) == "abcabaa"


def test_threads_take_turns():
    inside = threading.Semaphore()

    def work(_):
        with taking_turn("cpu"):
            alone = inside.acquire(blocking=False)
            time.sleep(0.01)
            inside.release()
        return alone

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))


@pytest.mark.parametrize("newer", [False, True])
def test_tf32_is_off_in_a_task_and_on_again_after_it(newer):
    products = torch.backends.cuda.matmul
    if newer and not hasattr(products, "fp32_precision"):
        pytest.skip("This PyTorch has only the older switch.")
    try:
        setattr(products, *(("fp32_precision", "tf32") if newer else ("allow_tf32", True)))
        with taking_turn("cpu"):
            assert not products.allow_tf32
        assert products.allow_tf32
    finally:
        torch.set_float32_matmul_precision("highest")
