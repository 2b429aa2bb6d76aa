"""The Gram tensor (layer, sample, other), as lower tiles on the workers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lmkl_dask.arrays import Array, spans, stack_rows
from lmkl_dask.data.blocks import RowBlocks
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gram.layers import Layer, Prepared, prepare
from lmkl_dask.tiles.layout import Tiles, keep_tiles, lower_pairs
from lmkl_dask.tiles.store import TileStore

_TINY = np.finfo(np.float64).tiny


@dataclass(frozen=True)
class PreparedBlocks:
    """Samples on the workers, ready for the `layers` there, in `blocks` that are cut at `spans`."""

    session: Session
    layers: Ref
    blocks: list[Ref]
    spans: list[slice]

    @classmethod
    def of(cls, rows: RowBlocks, layers: Sequence[Layer]) -> Self:
        session = rows.session
        graph = Graph()
        (shared,) = session.share([tuple(layers)])
        tasks = [graph.add(prepare, rows.block(graph, at), shared) for at in range(len(rows))]
        return cls(session, shared, session.keep(graph, tasks), rows.spans)

    def take(self, rows: Array, size: int) -> Self:
        """These ascending `rows`, in blocks of `size`."""
        graph = Graph()
        tasks = []
        cuts = spans(len(rows), size)
        for cut in cuts:
            pieces = []
            for block, span in zip(self.blocks, self.spans, strict=True):
                own = rows[cut][(rows[cut] >= span.start) & (rows[cut] < span.stop)]
                if len(own):
                    pieces.append(graph.add(_take, block, own - span.start))
            tasks.append(graph.add(_join, pieces))
        return type(self)(self.session, self.layers, self.session.keep(graph, tasks), cuts)


def _take(block: Prepared, rows: Array) -> Prepared:
    return Prepared([part[rows] for part in block.features], block.present[rows])


def _join(pieces: list[Prepared]) -> Prepared:
    features, present = zip(*pieces, strict=True)
    return Prepared(list(map(stack_rows, zip(*features, strict=True))), stack_rows(present))


class GramTensor:
    """Tiles come from the store where it has them whole, else from the features.

    They stay in memory with `keep`, and are otherwise read or made again at each use. With `log`,
    exponential layers hold their logarithm. Entries of a missing view mean nothing. Tiles are made
    and stored in float64, and then rounded to `dtype`.
    """

    def __init__(
        self,
        samples: PreparedBlocks,
        store: TileStore | None = None,
        keep: bool = True,
        log: bool = False,
        dtype: Any = np.float64,
    ) -> None:
        self.session, self.spans, blocks = samples.session, samples.spans, samples.blocks
        self._recipes = {
            (i, j): [samples.layers, blocks[i], blocks[j], log, np.dtype(dtype), store, i, j]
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
    layers, rows, cols, log, dtype, store, i, j = source
    if store is None:
        return _make_tile(layers, rows, cols, log, dtype)
    tile = store.read(i, j)
    if tile is None:
        tile = _make_tile(layers, rows, cols, log=False, dtype=np.float64)
        if not (rows.present.all() and cols.present.all()):
            tile *= rows.present.T[:, :, None] & cols.present.T[:, None, :]
        store.write(i, j, tile)
    for layer, values in zip(layers, tile, strict=True):
        if log and layer.exponential:
            np.log(np.maximum(values, _TINY, out=values), out=values)
    return tile.astype(dtype, copy=False)


def _make_tile(
    layers: Sequence[Layer], rows: Prepared, cols: Prepared, log: bool, dtype: Any
) -> Array:
    tile = np.empty((len(layers), len(rows.present), len(cols.present)), dtype)
    for at, layer in enumerate(layers):
        tile[at] = layer.tile(rows.features[at], cols.features[at], log)
    return tile


def _store_tile(source: list[Any]) -> None:
    gram_tile(source)
