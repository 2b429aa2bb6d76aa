"""Finds the files and variables that hold no features: labels, ids, groups and feature names."""

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array
from lmkl_dask.data import vocabulary
from lmkl_dask.data.readers.expected import Expected
from lmkl_dask.data.readers.options import NONE, ReadOptions, UnsettledError
from lmkl_dask.data.readers.tables import Contents, Matrix, Table
from lmkl_dask.data.reading import advice, warn
from lmkl_dask.errors import InputError

SELF_SIMILARITY = "self_similarity"


def attach_companions(contents: Contents, options: ReadOptions) -> set[str]:
    """`X.ids` or `X_ids` names the samples of matrix `X`, and `X.terms` its features.

    Returns the names of the matrices whose orientation this settles.
    """
    settled = set()
    for matrix in [table for table in contents.tables if not table.is_vector]:
        lists = {
            table.name[len(matrix.name) + 1 :].lower(): table
            for table in contents.tables
            if table.is_vector and table.name.startswith((f"{matrix.name}.", f"{matrix.name}_"))
        }
        ids = [
            table
            for word, table in lists.items()
            if options.id != NONE
            and (word in ("id", "ids", "docs") or (options.id and table.answers_to(options.id)))
        ]
        if not ids or len(matrix.shape) != 2:
            continue
        names = as_column(ids[0]).values(0, verbatim=True)
        if len(names) not in matrix.shape:
            raise InputError(
                f"{ids[0].name} has {len(names)} ids, but {matrix.name} has shape {matrix.shape}."
            )
        if len(names) != matrix.shape[0]:
            contents.swap(matrix, matrix := matrix.transposed())
        if matrix.shape[0] != matrix.shape[1]:
            settled.add(matrix.name)
        matrix.ids = names
        contents.swap(ids[0])
        terms = lists.get("terms")
        if terms and len(set(terms.values(0))) == max(terms.shape) == matrix.shape[1]:
            matrix.header = [str(term) for term in terms.values(0)]
            contents.swap(terms)
    return settled


def as_column(table: Table) -> Table:
    row = isinstance(table, Matrix) and table.shape[0] == 1 < table.shape[1]
    return table.transposed() if row else table


def take_side_tables(
    contents: Contents, options: ReadOptions, expected: Expected | None
) -> dict[str, list[Table]]:
    """Remove from `contents` the tables that hold one of the roles as a whole."""
    found: dict[str, list[Table]] = {}
    found[SELF_SIMILARITY] = [t for t in contents.tables if t.name.endswith(SELF_SIMILARITY)]
    for role in (SELF_SIMILARITY, "id", "group", "label"):
        pattern = getattr(options, role, None)
        if pattern is not None:
            found[role] = [table for table in contents.tables if table.answers_to(pattern)]
        elif role == "label":
            found[role] = _guess_labels(contents.tables, options, expected)
        elif role == "group":
            vectors = [table for table in _fitting(contents.tables) if table.is_vector]
            found[role] = [table for table in vectors if vocabulary.is_group_name(table.base)]
        if role == "id" and not found.get(role):  # the option may name the other tables' column
            lists = [t for t in contents.tables if t.is_vector and vocabulary.is_id_list(t.base)]
            lists = [t for t in lists if max(t.shape) > 1 or t in _fitting(contents.tables)]
            found[role] = [table for table in lists if not is_wanted(table, options, expected)]
        if pattern == NONE or len(found[role]) == len(contents.tables):
            found[role] = []
        for table in found[role]:
            contents.swap(table)
    return {role: [as_column(table) for table in tables] for role, tables in found.items()}


def is_wanted(table: Table, options: ReadOptions, expected: Expected | None) -> bool:
    """Whether an option names the table, or a model has it as a view."""
    is_view = expected is not None and table.name in expected.views
    return is_view or any(map(table.answers_to, options.names))


def _fitting(tables: list[Table]) -> list[Table]:
    """Without the vectors whose length no matrix has, such as a list of class names."""
    sizes = {size for table in tables if not table.is_vector for size in table.shape}
    return [
        table
        for table in tables
        if not (isinstance(table, Matrix) and table.is_vector and sizes)
        or max(table.shape) in sizes
    ]


def _guess_labels(
    tables: list[Table], options: ReadOptions, expected: Expected | None
) -> list[Table]:
    tables = [table for table in tables if not is_wanted(table, options, expected)]
    fitting = _fitting(tables)

    def is_named(table: Table) -> bool:
        name = table.family or table.base
        return vocabulary.is_label_name(name) or vocabulary.is_y(name)

    named = [table for table in tables if is_named(table)]
    named = [t for t in named if t in fitting] or [t for t in named if not t.text_columns()]
    if named:
        return _same([table for table in named if table.is_vector] or named)
    if any(map(vocabulary.is_label_name, (name for t in tables for name in t.header or []))):
        return []
    vectors = [table for table in fitting if table.is_vector and max(table.shape) > 1]
    if len(vectors) == len(tables) or expected:
        return []
    classes = [table for table in vectors if looks_like_classes(as_column(table).values(0))]
    if not classes and (flat := [t for t in vectors if not is_one_feature(t)]):
        raise _which(flat)
    for table in _same(classes)[:1]:
        settle = advice("label", "to it to confirm that, or to another or none")
        warn(f"Taken as labels: {table.family or table.name}, the only vector of classes. {settle}")
    return classes


def is_one_feature(vector: Table) -> bool:
    """A lone column of measurements is a view. One of words, codes or indices is not."""
    if vector.text_columns() or getattr(vector, "was_flat", False):
        return False
    from_matlab = getattr(vector, "from_matlab", False)
    return not from_matlab or as_column(vector).values(0).dtype.kind == "f"


def _same(candidates: list[Table]) -> list[Table]:
    """Copies of one labelling are fine. Different ones are the user's choice."""
    if len({table.family or table.base for table in candidates}) > 1:
        first, *others = (as_column(table).values(0) for table in candidates)
        if not all(np.array_equal(first, other) for other in others):
            raise _which(candidates)
    return candidates


def _which(candidates: list[Table]) -> InputError:
    names = ", ".join(dict.fromkeys(table.family or table.name for table in candidates))
    return UnsettledError(f"The labels may be in: {names}.", "label", "to one of these, or none")


def looks_like_classes(values: Array) -> bool:
    known = values[~pd.isna(values)]
    if known.dtype.kind == "f" and not (np.isfinite(known).all() and (known % 1 == 0).all()):
        return False
    return 2 <= len(pd.unique(known)) <= len(known) / 2
