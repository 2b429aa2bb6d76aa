"""The built-in dense kernels and the preconditioner's factors, in PyTorch."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lmkl_dask import kernels
from lmkl_dask.arrays import Array, dense, spans
from lmkl_dask.errors import InputError
from lmkl_dask.gp.kernel.covariance import Points
from lmkl_dask.gp.kernel.devices import Device, Tensor
from lmkl_dask.tiles.blas import NotPositiveDefiniteError

_PLACES = {"cpu": None, "cuda": "cuda", "torch:cpu": "cpu"}
"""The values of the parameter `device`, and PyTorch's names for them."""
_CELLS = 2**24
"""Of a (row, column, feature) array, for the kernels that no matrix product gives."""


def device_named(name: str) -> Device:
    return TorchDevice(place) if (place := _PLACES[name]) else Device()


def _torch() -> Any:
    """Imported where it is used, since a driver needs no PyTorch."""
    try:
        import torch
    except ImportError:
        raise InputError("This device needs PyTorch: pip install 'lmkl-dask[gpu]'.") from None
    return torch


class TorchDevice(Device):
    """On "cuda" it takes the first GPU that the process sees."""

    def __init__(self, place: str) -> None:
        self.place = place

    def check(self, kernel: Any) -> None:
        if self.place == "cuda" and not _torch().cuda.is_available():
            raise InputError('device="cuda", but PyTorch finds no GPU here. Use device="cpu".')
        self.put(np.zeros(1))
        for layer in kernel.layers if kernel else []:
            if layer.sparse or type(layer.kernel) not in _TILES:
                raise InputError(
                    f'Kernel {layer.name!r} runs only with device="cpu". Other devices take dense '
                    f"views, and the kernels {', '.join(cls.__name__ for cls in _TILES)}."
                )

    def put(self, array: Array) -> Tensor:
        return _torch().from_numpy(np.require(dense(array), None, ["C", "A", "W"])).to(self.place)

    def get(self, tensor: Tensor) -> Array:
        return tensor.cpu().numpy()

    def put_points(self, points: Points) -> Points:
        gates = points.gates.astype(points.features[0].dtype)
        return Points([self.put(part) for part in points.features], self.put(gates), points.noise)

    def tile(self, kernel: Any, rows: Points, cols: Points) -> Tensor:
        layers = _gated(kernel, rows, cols)
        total = next(layers).add_(kernel.weights.mixture.intercept)
        for values in layers:
            total += values
        return total

    def terms(self, kernel: Any, rows: Points, cols: Points, block: Array) -> Array:
        there = self.put(block.astype(cols.features[0].dtype))
        layers = _gated(kernel, self.put_points(rows), self.put_points(cols))
        terms = [self.get(values @ there) for values in layers]
        constant = kernel.weights.mixture.intercept * block.sum(axis=0, dtype=np.float64)
        return np.stack([*terms, np.broadcast_to(constant, terms[0].shape)], axis=1)

    def inverse_root(self, matrix: Tensor, shift: Array) -> Tensor:
        torch = _torch()
        root, failed = torch.linalg.cholesky_ex(matrix + torch.diag(self.put(shift).to(matrix)))
        if failed:
            raise NotPositiveDefiniteError("The matrix is not positive definite.")
        identity = torch.eye(len(root), dtype=root.dtype, device=root.device)
        return torch.linalg.solve_triangular(root, identity, upper=False)

    def times_lower(self, lower: Tensor, matrix: Tensor, left: bool) -> Tensor:
        return lower @ matrix if left else matrix @ lower.T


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
        yield gated(len(kernel.layers), _torch().exp(joint * power))


def _gaussian(_: Any, x: Tensor, z: Tensor) -> Tensor:
    return (2 * x @ z.T).sub_((x * x).sum(1)[:, None]).sub_((z * z).sum(1)).clamp_(max=0)


def _heavy_tailed(kernel: Any, x: Tensor, z: Tensor) -> Tensor:
    return (kernel.TIP - _gaussian(kernel, x, z)).sqrt_().sub_(kernel.TIP**0.5).mul_(-kernel.SLOPE)


def _summed(term: Callable[[Tensor, Tensor], Tensor], x: Tensor, z: Tensor) -> Tensor:
    strips = spans(len(x), max(_CELLS // z.numel(), 1))
    return _torch().cat([term(x[strip, None], z).sum(2) for strip in strips])


def _harmonic(x: Tensor, z: Tensor) -> Tensor:
    return 2 * x * z / (x + z).clamp_(min=1e-30)


def _chi_squared(x: Tensor, z: Tensor) -> Tensor:
    return (x - z) ** 2 / (x + z).clamp_(min=1e-30)


_TILES: dict[type, Callable[[Any, Tensor, Tensor], Tensor]] = {
    kernels.Gaussian: _gaussian,
    kernels.HeavyTailed: _heavy_tailed,
    kernels.Laplacian: lambda _, x, z: -_torch().cdist(x, z, p=1),
    kernels.ChiSquared: lambda kernel, x, z: _summed(_chi_squared, x, z) / -kernel.width_,
    kernels.Linear: lambda _, x, z: x @ z.T,
    kernels.Bilinear: lambda _, x, z: x @ z.T,
    kernels.Polynomial: lambda k, x, z: (x @ z.T * k.scale + k.offset) ** k.degree,
    kernels.Intersection: lambda _, x, z: _summed(_torch().minimum, x, z),
    kernels.AdditiveChiSquared: lambda _, x, z: _summed(_harmonic, x, z),
}
"""Each kernel's tile between prepared rows; of an exponential one, the logarithm."""
