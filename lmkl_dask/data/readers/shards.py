"""One table in many files, as Dask, pyarrow, Spark, DuckDB and Hugging Face write it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.dataset as ds
from upath import UPath

from lmkl_dask.data.readers.arrow import flat_names
from lmkl_dask.data.readers.columns import ColumnTable, Piece, Source
from lmkl_dask.data.readers.options import ReadOptions, UnsettledError
from lmkl_dask.data.readers.tables import LONE_VIEW, Contents
from lmkl_dask.data.reading import advice, some, warn
from lmkl_dask.data.vocabulary import is_label_name, is_saved_index, may_be_id
from lmkl_dask.errors import InputError

SourceReader = Callable[[UPath, ReadOptions], Source]

_SHARD = re.compile(
    r"(^|[-_. ])(part([-_.]\d|0\d|\d+\.parquet)|(shard|chunk)[-_.]?\d"
    r"|\d+-of-(?P<count>\d+)|[0-9a-f]{32}-\d).*"
    r"|^0\d{3,}\..*|^\d+\.part.*|^(data_)?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}.*"
)
"""Names that programs give. People write part1.csv, for views as well, so its content decides."""
_TABLE_LOG = re.compile(r"_delta_log|\.hoodie|(v\d+|\d{5}-.*)\.metadata\.json")


def in_order(folder: UPath, folder_is_table: bool = False) -> list[UPath]:
    """The entries of a folder, with shards by their numbers, and without hidden files."""

    def key(file: UPath) -> str:
        numbered = _SHARD.search(file.name) or "=" in file.name or folder_is_table
        return _natural(file.name) if numbered else file.name

    hidden = (".", "~$", "_SUCCESS", "_metadata", "_common_metadata", "_started", "_committed")
    files = list(folder.iterdir())
    if any(_TABLE_LOG.fullmatch(file.name) for file in files):
        raise InputError(
            f"{folder} belongs to a Delta, Hudi or Iceberg table, whose files also hold deleted "
            "rows. Export it to Parquet, or read a frame such as DeltaTable(path).to_pandas()."
        )
    return sorted((file for file in files if not file.name.startswith(hidden)), key=key)


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def find_shards(
    folder: UPath, any_name: bool, name: str = LONE_VIEW, inside: bool = False
) -> Iterator[tuple[str, UPath]]:
    """Pairs of a table's name and a file that its name or its folder marks as a shard.

    With `any_name`, all that lies in a subfolder is one table.
    """
    for entry in in_order(folder, inside):
        if not entry.is_dir():
            if (mark := _SHARD.search(entry.name)) or inside:
                yield (name if inside or not mark else entry.name[: mark.start()] or name), entry
        elif "=" in entry.name or (inside and any_name):
            yield from find_shards(entry, any_name, name, inside=True)
        elif not (entry.name.startswith("_") or (entry / "zarr.json").exists()):
            by_duckdb = any(file.name.startswith("data_0.") for file in entry.iterdir())
            own = entry.name.removesuffix(".parquet")
            yield from find_shards(entry, any_name, own, inside=any_name or by_duckdb)


def read_shards(
    folder: UPath, files: list[UPath], reader: SourceReader, options: ReadOptions
) -> list[Source]:
    """The sources of the shards that hold rows, with the columns that their folders name."""
    mark = _SHARD.search(files[0].name)
    if mark and mark["count"] and int(mark["count"]) != len(files):
        warn(f"{folder} holds {len(files)} of the {int(mark['count'])} shards of {files[0].name}.")
    sources: list[Source] = []
    for file in (file for file in files if file.stat().st_size):
        named = set(sources[0].header or []) if sources else None
        source = reader(file, options if named is None else replace(options, header=bool(named)))
        if named and named.isdisjoint(source.header or []):
            source = reader(file, replace(options, header=None))
        where = file.path.removeprefix(folder.path).lstrip("/")
        names = [part.partition("=")[0] for part in where.split("/")[:-1] if "=" in part]
        hive = ds.HivePartitioning(pa.schema(dict.fromkeys(names, pa.string())))
        keys = ds.get_partition_keys(hive.parse(where))
        keys = {name: keys.get(name) for name in names if name not in (source.header or [])}
        pieces = [partial(_with_keys, piece, keys) for piece in source.pieces]
        header = source.header and [*source.header, *keys]
        sources.append(replace(source, file=where, header=header, pieces=pieces))
    return [source for source in sources if source.pieces]


def _with_keys(piece: Piece, keys: dict[str, str | None]) -> pa.Table:
    table = piece()
    for name, value in keys.items():
        table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return table


def stacked(sources: list[Source]) -> ColumnTable:
    """The rows of all sources, with their columns matched by name."""
    lengths = {name: n for source in sources for name, n in source.arrays.items() if n}
    sources = [_with_lengths(source, lengths) for source in sources]
    first, pieces, origins = sources[0], list[Piece](), list[str]()
    for source in sources:
        order = None
        if source.header and source.header != first.header:
            if odd := sorted(set(source.header) ^ set(first.header or [])):
                question = f"Only one of the shards {first.file} and {source.file} has {some(odd)}."
                raise UnsettledError(question, "shards", "to false if the files are views")
            places = {name: at for at, name in enumerate(source.header)}
            order = [places[name] for name in first.header or []]
        pieces += [partial(_select, one, order) if order else one for one in source.pieces]
        origins += source.origins or [source.file] * len(source.pieces)
    # A shard of whole numbers does not show the decimal mark.
    notations = (one.notation for one in sources if one.notation)
    notation = max(notations, key=lambda one: (one.grouped, one.decimal == ","), default=None)
    file = first.file + f" and {len(set(origins)) - 1} more shards" * (len(sources) > 1)
    size = sum(source.size for source in sources)
    whole = replace(first, file=file, pieces=pieces, size=size, notation=notation, origins=origins)
    return ColumnTable(replace(whole, index=None))


def _with_lengths(source: Source, lengths: dict[str, int]) -> Source:
    """A shard in which no row has an array takes the arrays' length from the others."""
    empty = {name: n for name, n in lengths.items() if source.arrays.get(name) == 0}
    if not (empty and source.header):
        return source
    order = [at for at, name in enumerate(source.header) for _ in range(empty.get(name, 1))]
    pieces = [partial(_select, piece, order) for piece in source.pieces]
    header = flat_names(source.file, source.header, empty)
    return replace(source, header=header, pieces=pieces, arrays=source.arrays | empty)


def _select(piece: Piece, order: list[int]) -> pa.Table:
    return piece().select(order)


def stack_alike(contents: Contents, options: ReadOptions) -> None:
    """Files of any name are shards if they have the same columns and different samples."""
    alike: dict[frozenset[str], list[ColumnTable]] = {}
    for table in contents.tables:
        named = any(map(table.answers_to, options.names))
        if isinstance(table, ColumnTable) and not named and (table.header or options.shards):
            alike.setdefault(frozenset(table.header or [str(table.shape[1])]), []).append(table)
    for tables in (tables for tables in alike.values() if len(tables) > 1):
        tables.sort(key=lambda table: _natural(table.name))
        rows = {table.shape[0] for table in contents.tables if table not in tables}
        if options.shards or _are_shards(tables, rows, options):
            whole = stacked([table.source for table in tables])
            stems = {re.sub(r"[-_. ]?\d+$", "", table.name) for table in tables}
            whole.name = whole.base = (len(stems) == 1 and stems.pop()) or LONE_VIEW
            for table in tables:
                contents.swap(table, *[whole] * (table is tables[0]))


def _are_shards(tables: list[ColumnTable], other_rows: set[int], options: ReadOptions) -> bool:
    first, header = tables[0], tables[0].header or []

    def cells(name: str) -> list[list[str]]:
        each = (table.values((table.header or []).index(name), verbatim=True) for table in tables)
        return [list(map(str, values)) for values in each]

    def recurs(name: str) -> bool:
        own, *others = map(set, cells(name))
        return any(2 * len(own & other) > min(len(own), len(other)) for other in others)

    distinct = [set(map(table.title, table.distinct_columns())) for table in tables]
    keys = sorted(set.intersection(*distinct), key=lambda name: (not may_be_id(name), name))
    words = [first.title(at) for at in first.text_columns()]
    ids = [name for name in keys if may_be_id(name) or name == options.id or name in words]
    if ids and recurs(ids[0]):
        return False
    labels = [name for name in header if is_label_name(name) or name == options.label]
    lengths = {table.shape[0] for table in tables}
    apart = ids or len(lengths) > 1 or any(is_saved_index(n) and not recurs(n) for n in keys)
    if lengths <= other_rows and not ids:
        return False
    differ = any(own != cells(name)[0] for name in labels for own in cells(name))
    shards = bool(apart or differ or re.search(r"(^data_|-)0+$", first.name))
    taken = "the shards of one table" if shards else "views of the same samples, not as shards"
    settle = advice("shards", "to true for one table, or to false for views")
    warn(f"{some([t.file for t in tables])} have the same columns. Taken as {taken}. {settle}")
    return shards
