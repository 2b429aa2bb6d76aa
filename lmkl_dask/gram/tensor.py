"""The Gram tensor (layer, sample, other), as lower tiles on the workers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.data.blocks import RowBlocks
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.gram.layers import Layer, Prepared, prepare
from lmkl_dask.tiles.layout import Tiles, keep_tiles, lower_pairs
from lmkl_dask.tiles.store import TileStore

_TINY = np.finfo(np.float64).tiny


class GramTensor:
    """Tiles come from the store where it has them whole, else from the features.

    They stay in memory with `keep`, and are otherwise read or made again at each use. With `log`,
    exponential layers hold their logarithm. Entries of a missing view mean nothing.
    """

    def __init__(
        self,
        blocks: RowBlocks,
        layers: Sequence[Layer],
        store: TileStore | None = None,
        keep: bool = True,
        log: bool = False,
    ) -> None:
        self.session, self.spans = blocks.session, blocks.spans
        (shared,) = self.session.share([tuple(layers)])
        graph = Graph()
        tasks = [graph.add(prepare, blocks.block(graph, at), shared) for at in range(len(blocks))]
        self.prepared: list[Ref] = self.session.keep(graph, tasks)
        self._recipes = {
            (i, j): [shared, self.prepared[i], self.prepared[j], log, store, i, j]
            for i, j in lower_pairs(len(blocks))
        }
        self._kept: Tiles = {}
        graph = Graph()
        if keep:
            tiles = {at: graph.add(gram_tile, recipe) for at, recipe in self._recipes.items()}
            self._kept = keep_tiles(self.session, graph, tiles, "gram")
        elif store:
            tasks = [graph.add(_store_tile, recipe) for recipe in self._recipes.values()]
            self.session.keep(graph, tasks, "gram")

    def source(self, i: int, j: int) -> Ref:
        """A task argument that `gram_tile` turns into the tile, so that none waits in memory."""
        return self._kept[i, j] if self._kept else self._recipes[i, j]


def gram_tile(source: Array | list[Any]) -> Array:
    if isinstance(source, np.ndarray):
        return source
    layers, rows, cols, log, store, i, j = source
    if store is None:
        return _make_tile(layers, rows, cols, log)
    tile = store.read(i, j)
    if tile is None:
        tile = _make_tile(layers, rows, cols, log=False)
        if not (rows.present.all() and cols.present.all()):
            tile *= rows.present.T[:, :, None] & cols.present.T[:, None, :]
        store.write(i, j, tile)
    for layer, values in zip(layers, tile, strict=True):
        if log and layer.exponential:
            np.log(np.maximum(values, _TINY, out=values), out=values)
    return tile


def _make_tile(layers: Sequence[Layer], rows: Prepared, cols: Prepared, log: bool) -> Array:
    tile = np.empty((len(layers), len(rows.present), len(cols.present)))
    for at, layer in enumerate(layers):
        tile[at] = layer.tile(rows.features[at], cols.features[at], log)
    return tile


def _store_tile(source: list[Any]) -> None:
    gram_tile(source)
