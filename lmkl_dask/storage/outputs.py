"""Keeps an output from destroying the input that it is made of."""

from collections.abc import Iterable

from upath import UPath

from lmkl_dask.errors import InputError
from lmkl_dask.storage.paths import Location, is_local, resolve_path


def require_apart(out: Location, inputs: Iterable[Location]) -> None:
    """Refuse an output that is an input, holds one, or would replace a file in an input folder.

    A store may lie in the folder that it is made from, and so may a page, which nothing reads.
    """
    target = resolve_path(out)
    if not target.exists():
        return
    is_data_file = target.is_file() and target.suffix.lower() != ".html"
    for source in filter(lambda path: path.exists(), map(resolve_path, inputs)):
        if _is_within(source, target):
            what = "is also" if _is_within(target, source) else f"holds {source},"
            raise InputError(f"{out} {what} the input, which would be lost. Choose another name.")
        if is_data_file and _is_within(target, source):
            raise InputError(
                f"{out} is a part of the input {source}, and would be lost. Choose a name "
                "outside that folder."
            )


def _is_within(path: UPath, outer: UPath) -> bool:
    """Whether `path` is `outer` or lies below it, also by way of a link. Both exist."""
    if not (is_local(path) and is_local(outer)):
        return f"{str(path).rstrip('/')}/".startswith(f"{str(outer).rstrip('/')}/")
    named = path.parent.resolve() / path.name
    return any(one.samefile(outer) for one in (named, *named.parents, *path.resolve().parents))
