"""Decides which tables hold views, and turns each so that its samples are rows."""

from typing import Any

import numpy as np
from scipy import sparse

from lmkl_dask.data.indexes import loose_id
from lmkl_dask.data.readers.expected import Expected
from lmkl_dask.data.readers.options import ReadOptions, UnsettledError
from lmkl_dask.data.readers.side_tables import as_column, is_one_feature, is_wanted
from lmkl_dask.data.readers.tables import Contents, Matrix, Table
from lmkl_dask.data.reading import advice, warn
from lmkl_dask.data.vocabulary import is_bookkeeping_name, is_label_name, may_be_id
from lmkl_dask.errors import InputError


def split_tensors(
    contents: Contents, options: ReadOptions, expected: Expected | None, count: int | None
) -> None:
    """A tensor of kernels becomes one matrix per kernel."""
    tensors = [t for t in contents.tables if isinstance(t, Matrix) and len(t.shape) > 2]
    for tensor in tensors:
        axis = _kernel_axis(tensor, options, expected, count)
        if axis is None:
            raise InputError(
                f"{tensor.name!r} has shape {tensor.shape}, but kernels are (sample, training "
                "sample, kernel) and symmetric in training. Set precomputed for kernels of new "
                "samples, save other arrays as (sample, feature), or set ignore."
            )
        stem = "kernel" if len(tensors) == 1 else f"{tensor.name}_"
        kernels = [
            Matrix(f"{stem}{number}", np.ascontiguousarray(values))
            for number, values in enumerate(np.moveaxis(tensor.array, axis, 0))
        ]
        for kernel in kernels:
            kernel.family, kernel.is_kernel = tensor.name, options.precomputed is not False
        contents.swap(tensor, *kernels)


def _kernel_axis(
    tensor: Matrix, options: ReadOptions, expected: Expected | None, count: int | None
) -> int | None:
    if len(tensor.shape) != 3:
        return None
    first, middle, last = tensor.shape
    if expected:
        known = (len(expected.views), next(iter(expected.views.values())))
        if (last, middle) != known and (first, last) == known:
            return 0
        return 2
    fits = [
        axis
        for axis, square in ((2, first == middle), (0, middle == last))
        if square and count in (None, middle)
    ]
    for axis in fits:
        if _is_symmetric(np.moveaxis(tensor.array, axis, 0)[0]):
            return axis
    return None if options.precomputed is None else [*fits, 2][0]


def _is_symmetric(matrix: Any) -> bool:
    """Judged by a corner, so that a matrix on disk stays there."""
    corner = matrix[:256, :256]
    corner = np.asarray(corner.toarray() if sparse.issparse(corner) else corner, np.float64)
    known = np.isfinite(corner) & np.isfinite(corner.T)
    scale = np.abs(corner[known]).max(initial=0)
    return bool(scale and np.abs(corner[known] - corner.T[known]).max() <= 1e-5 * scale)


def choose_carriers(
    contents: Contents, options: ReadOptions, expected: Expected | None, count: int | None
) -> None:
    """Leave out the arrays that plainly are not views: masks, indices, lists of names."""
    wanted = [table for table in contents.tables if is_wanted(table, options, expected)]
    for table in list(contents.tables):
        if table not in wanted and is_bookkeeping_name(table.family or table.base):
            contents.leave(table, "is not applied; name it under views if it holds features")
    arrays = [t for t in contents.tables if isinstance(t, Matrix) and t not in wanted]
    wide = [table for table in contents.tables if not table.is_vector]
    families = {t.family for t in wide if t.family and (count is None or count in t.shape)}
    if len(families) > 1 and not wanted and len({t.file for t in wide}) == 1:
        raise UnsettledError(
            f"The views may be in: {', '.join(sorted(families))}.",
            "ignore",
            "to those that are not views, or list the views under views",
        )
    sizes = {count} if count else {size for table in wide for size in table.shape}
    for table in arrays:
        if wanted and (options.views or expected) and len(contents.tables) > 1:
            contents.leave(table, "is in no view")
        elif table.text_columns():
            contents.leave(table, "holds text")
        elif families and table.family not in families:
            contents.leave(table, f"lies beside the views in {', '.join(sorted(families))}")
        elif table.is_vector and table.family not in families and len(contents.tables) > 1:
            if wide and max(table.shape) not in sizes:
                contents.leave(table, "does not have one value per sample")
            elif wide and not is_one_feature(table):
                contents.leave(table, "is a vector; name it under views to use it")
    if not contents.tables:
        raise InputError(f"The data has no view. {'; '.join(contents.unused[:3])}")


def orient(
    contents: Contents,
    options: ReadOptions,
    expected: Expected | None,
    count: int | None,
    settled: set[str],
    labels: list[Table],
) -> None:
    """`count` is the number of samples, where `labels` or ids tell it."""
    settled = settled | _orient_by_ids(contents, options, labels)
    tables = [table for table in contents.tables if table.name not in settled]
    if options.samples_in:
        for table in tables:
            if table.is_vector and count != 1 and not (expected and table.name in expected.views):
                contents.swap(table, as_column(table))
            elif options.samples_in == "columns" and not table.is_kernel:
                contents.swap(table, table.transposed())
        return
    matrices = [table for table in tables if isinstance(table, Matrix) and not table.is_kernel]
    count = count or _shared_size(contents.tables, options, expected)
    turns = {matrix.name: _needs_turning(matrix, count, expected) for matrix in matrices}
    usual = {turns[m.name] for m in matrices if not m.is_vector} - {None}
    for matrix in matrices:
        turn = turns[matrix.name]
        if turn is None and matrix.from_matlab and not _is_symmetric(matrix.array):
            if len(usual) != 1 and not options.precomputed:
                raise _rows_or_columns(matrix)
            turn = usual == {True} and not options.precomputed
        if turn:
            contents.swap(matrix, matrix.transposed())


def _orient_by_ids(contents: Contents, options: ReadOptions, labels: list[Table]) -> set[str]:
    """Turn the files whose header lists the ids of the labels. Returns those that are settled."""

    def has_labels(table: Table) -> bool:
        asked = (options.label or "").rpartition("/")[2]
        return any(name == asked != "" or is_label_name(name) for name in table.header or [])

    def listed(table: Table) -> set[str]:
        ids = [at for at, n in enumerate(table.header or []) if may_be_id(n) or n == options.id]
        return {loose_id(cell) for at in {0, *ids[:2]} for cell in table.values(at, verbatim=True)}

    files = [table for table in contents.tables + labels if table.blank is not None]
    holders = [table for table in files if table in labels or has_labels(table)]
    others = [table for table in files if table not in holders and table.header]
    known = set().union(*map(listed, holders)) if others and options.samples_in != "rows" else ()
    settled = {table.name for table in holders}
    for table in others:
        header = {loose_id(name) for name in (table.header or [])[1:]}
        across, down = len(header.intersection(known)), len(listed(table).intersection(known))
        # pandas numbers both the rows and the columns from 0, and so may ids and classes be.
        numbered = all(map(str.isdecimal, header)) and 0 not in table.text_columns()
        as_long = any(table.shape[0] == holder.shape[0] for holder in holders)
        doubtful = not options.samples_in and (as_long or down == across > 0)
        in_rows = down > across or (numbered and doubtful)
        if in_rows or set(table.text_columns()) - {0}:
            settled.add(table.name)
        elif 2 * across > min(len(header), len(known)) > 1 and not options.samples_in:
            settle = advice("samples_in", "to columns to confirm that, or to rows")
            warn(f"The header of {table.file} lists the samples, so it is turned. {settle}")
            contents.swap(table, table.transposed())
            settled.add(table.name)
    return settled


def _shared_size(
    tables: list[Table], options: ReadOptions, expected: Expected | None
) -> int | None:
    sizes = set.intersection(
        *({*table.shape} if isinstance(table, Matrix) else {table.shape[0]} for table in tables)
    )
    if len(sizes) == 1:
        return sizes.pop()
    labelled_by_column = options.label not in (None, "none")
    return tables[0].shape[0] if sizes and labelled_by_column and not expected else None


def _needs_turning(matrix: Matrix, count: int | None, expected: Expected | None) -> bool | None:
    """None where the shape does not tell."""
    rows, columns = matrix.shape
    if rows == columns:
        return None if rows > 1 else False
    if count in (rows, columns):
        return count == columns
    if expected and count is None:
        features = expected.views.get(matrix.name, sum(expected.views.values()))
        return matrix.from_matlab and rows == features
    return None if count is None else False


def _rows_or_columns(matrix: Matrix) -> InputError:
    return UnsettledError(
        f"{matrix.name!r} has shape {matrix.shape}, and nothing shows which axis has the samples.",
        "samples_in",
        "to rows or columns",
    )


def is_kernel(
    table: Table, values: Any, options: ReadOptions, expected: Expected | None, some_square: bool
) -> bool:
    """With `precomputed`, the square views are kernels; where none is square, all are."""
    square = values.shape[0] == values.shape[1] > 1
    if table.is_kernel or options.precomputed is not None:
        return table.is_kernel or bool(options.precomputed and (square or not some_square))
    if square and not expected and _is_symmetric(values):
        raise UnsettledError(
            f"{table.name!r} is a symmetric {values.shape[0]} x {values.shape[1]} matrix, so it "
            "may be a kernel or features.",
            "precomputed",
            "to true or false",
        )
    return False
