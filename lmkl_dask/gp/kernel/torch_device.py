"""The built-in dense kernels and the preconditioner's factors, in PyTorch."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from lmkl_dask import kernels
from lmkl_dask.arrays import Array, dense, spans
from lmkl_dask.errors import InputError
from lmkl_dask.execution.gpus import gpu_of, import_torch, taking_turn
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.kernel.covariance import Points
from lmkl_dask.gp.kernel.devices import Device, Held, Tensor
from lmkl_dask.tiles.blas import NotPositiveDefiniteError

_PLACES = {"cpu": None, "cuda": "cuda", "torch:cpu": "cpu"}
"""The values of the parameter `device`, and PyTorch's names for them."""
_CELLS = 2**24
"""Of a (row, column, feature) array, for the kernels that no matrix product gives."""
_UPLOADED: dict[tuple[str, int], Tensor] = {}
"""By place and id, the copy of each living array that was put on a device."""


def device_named(name: str) -> Device:
    return TorchDevice(place) if (place := _PLACES[name]) else Device()


class TorchDevice(Device):
    """An array is uploaded when a task first needs it, and its copy lasts as long as it does."""

    tile_size = 4096
    """Such a tile takes a GPU longer than its calls take Python."""

    def __init__(self, place: str) -> None:
        self.place = place

    def check(self, session: Session, kernel: Any) -> None:
        for at, gpu in session.ask_workers(gpu_of).items():
            if self.place == "cuda" and not gpu:
                raise InputError(f'PyTorch finds no GPU in {at}. Use device="cpu".')
        for layer in kernel.layers if kernel else []:
            if layer.sparse or type(layer.kernel) not in _TILES:
                raise InputError(
                    f'Kernel {layer.name!r} runs only with device="cpu". Other devices take dense '
                    f"views, and the kernels {', '.join(cls.__name__ for cls in _TILES)}."
                )

    def turn(self) -> AbstractContextManager[None]:
        return taking_turn(self.place)

    def put(self, array: Held) -> Tensor:
        if isinstance(array, _Resident):
            return array.tensor
        if (key := (self.place, id(array))) not in _UPLOADED:
            _UPLOADED[key] = self.upload(dense(array))
            weakref.finalize(array, _UPLOADED.pop, key, None)
        return _UPLOADED[key]

    def upload(self, array: Array) -> Tensor:
        here = import_torch().from_numpy(np.require(array, None, ["C", "A", "W"]))
        return here.to(self.place, copy=True)

    def get(self, tensor: Tensor) -> Array:
        return tensor.cpu().numpy()

    def hold(self, tensor: Tensor) -> Held:
        return _Resident(self, tensor)

    def put_points(self, points: Points) -> Points:
        features = [self.put(part) for part in points.features]
        return Points(features, self.put(points.gates).to(features[0].dtype), points.noise)

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Tensor:
        return import_torch().zeros(shape, dtype=_torch_type(dtype), device=self.place)

    def cast(self, tensor: Tensor, dtype: Any) -> Tensor:
        return tensor.to(_torch_type(dtype))

    def column_products(self, left: Tensor, right: Tensor) -> Array:
        return self.get((left.double() * right).sum(0))

    def tile(self, kernel: Any, rows: Points, cols: Points) -> Tensor:
        layers = _gated(kernel, rows, cols)
        total = next(layers).add_(kernel.weights.mixture.intercept)
        for values in layers:
            total += values
        return total

    def terms(self, kernel: Any, rows: Points, cols: Points, block: Array) -> Array:
        rows, cols = self.put_points(rows), self.put_points(cols)
        there = self.put(block).to(cols.gates.dtype)
        terms = [values @ there for values in _gated(kernel, rows, cols)]
        constant = kernel.weights.mixture.intercept * there.double().sum(0)
        terms = [*(term.double() for term in terms), constant.expand_as(terms[0])]
        return self.get(import_torch().stack(terms, 1))

    def root(self, matrix: Tensor, shift: Array) -> Tensor:
        torch = import_torch()
        root, failed = torch.linalg.cholesky_ex(matrix + torch.diag(self.put(shift).to(matrix)))
        if failed:
            raise NotPositiveDefiniteError("The matrix is not positive definite.")
        return root

    def inverse_root(self, matrix: Tensor, shift: Array) -> Tensor:
        identity = import_torch().eye(len(matrix), dtype=matrix.dtype, device=matrix.device)
        return self.solve_lower(self.root(matrix, shift), identity)

    def solve_lower(self, lower: Tensor, block: Tensor, transpose: bool = False) -> Tensor:
        triangle = lower.T if transpose else lower
        return import_torch().linalg.solve_triangular(triangle, block, upper=transpose)

    def times_upper(self, matrix: Tensor, lower: Tensor) -> Tensor:
        return matrix @ lower.T

    def subtract_square(self, matrix: Tensor, factor: Tensor) -> None:
        matrix.addmm_(factor, factor.T, alpha=-1)


class _Resident:
    """A task's result that stays on its device. Dask moves and spills it as a NumPy array."""

    __array_ufunc__ = None  # so that an array leaves a sum to `__radd__`

    def __init__(self, device: TorchDevice, tensor: Tensor) -> None:
        self.device, self.tensor = device, tensor

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.device.get(self.tensor), dtype, copy=copy)

    def __reduce__(self) -> tuple:
        return np.asarray, (np.asarray(self),)

    def __sizeof__(self) -> int:
        """Dask runs a task where most of its inputs' bytes are."""
        return self.tensor.nbytes

    def __add__(self, other: Held) -> Held:
        with self.device.turn():
            return self.device.hold(self.tensor + self.device.put(other))

    __radd__ = __add__


def _torch_type(dtype: Any) -> Any:
    """From a name, or a type of either library."""
    return getattr(import_torch(), str(dtype).removeprefix("torch."))


def _gated(kernel: Any, rows: Points, cols: Points) -> Iterator[Tensor]:
    """Each layer's share of the tile, as in `Mixture`."""
    mixture, joint = kernel.weights.mixture, 0

    def gated(at: int, values: Tensor) -> Tensor:
        return values.mul_(rows.gates[:, at] @ cols.gates[:, at].T)

    for at, layer in enumerate(kernel.layers):
        values = _TILES[type(layer.kernel)](layer.kernel, rows.features[at], cols.features[at])
        if at in mixture.joint:
            joint = joint + values
        if layer.exponential:
            yield gated(at, values.mul_(float(mixture.powers[at])).exp_())
        else:
            yield gated(at, values.mul_(layer.factor))
    if mixture.joint:
        power = float(mixture.powers[-1]) / len(mixture.joint)
        yield gated(len(kernel.layers), import_torch().exp(joint * power))


def _gaussian(_: Any, x: Tensor, z: Tensor) -> Tensor:
    return (2 * x @ z.T).sub_((x * x).sum(1)[:, None]).sub_((z * z).sum(1)).clamp_(max=0)


def _heavy_tailed(kernel: Any, x: Tensor, z: Tensor) -> Tensor:
    return (kernel.TIP - _gaussian(kernel, x, z)).sqrt_().sub_(kernel.TIP**0.5).mul_(-kernel.SLOPE)


def _summed(term: Callable[[Tensor, Tensor], Tensor], x: Tensor, z: Tensor) -> Tensor:
    strips = spans(len(x), max(_CELLS // z.numel(), 1))
    return import_torch().cat([term(x[strip, None], z).sum(2) for strip in strips])


def _harmonic(x: Tensor, z: Tensor) -> Tensor:
    return 2 * x * z / (x + z).clamp_(min=1e-30)


def _chi_squared(x: Tensor, z: Tensor) -> Tensor:
    return (x - z) ** 2 / (x + z).clamp_(min=1e-30)


_TILES: dict[type, Callable[[Any, Tensor, Tensor], Tensor]] = {
    kernels.Gaussian: _gaussian,
    kernels.HeavyTailed: _heavy_tailed,
    kernels.Laplacian: lambda _, x, z: -import_torch().cdist(x, z, p=1),
    kernels.ChiSquared: lambda kernel, x, z: _summed(_chi_squared, x, z) / -kernel.width_,
    kernels.Linear: lambda _, x, z: x @ z.T,
    kernels.Bilinear: lambda _, x, z: x @ z.T,
    kernels.Polynomial: lambda k, x, z: (x @ z.T * k.scale + k.offset) ** k.degree,
    kernels.Intersection: lambda _, x, z: _summed(import_torch().minimum, x, z),
    kernels.AdditiveChiSquared: lambda _, x, z: _summed(_harmonic, x, z),
}
"""Each kernel's tile between prepared rows; of an exponential one, the logarithm."""
