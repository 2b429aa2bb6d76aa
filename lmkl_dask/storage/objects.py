"""Object storage as the package uses it: every path is literal, and every request is retried.

fsspec's own `rm` expands `*`, `?` and `[`, and its `exists` and `isfile` take an outage for "no".
"""

import io
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar

from fsspec import AbstractFileSystem

from lmkl_dask.errors import InputError
from lmkl_dask.storage.faults import Retries, reply_of

T = TypeVar("T")

_AT_ONCE = 8
_COPY_AT_ONCE = {"s3", "gs"}
"""Stores whose own copy is whole when the request returns. Azure's is not."""


@cache
def guarded(inner: AbstractFileSystem) -> "ObjectStore":
    return ObjectStore(inner)


def for_each(request: Callable[[T], Any], items: Iterable[T]) -> None:
    """Several at a time, since each spends its time waiting."""
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        list(pool.map(request, items))
    finally:
        pool.shutdown(cancel_futures=True)


class ObjectStore(AbstractFileSystem):
    """Stands in front of another fsspec file system."""

    cachable = False

    def __init__(self, inner: AbstractFileSystem) -> None:
        super().__init__()
        self._inner, self._retries = inner, Retries()
        self.protocol, self.root_marker = inner.protocol, inner.root_marker
        self._strip_protocol, self._parent = inner._strip_protocol, inner._parent
        self._protocols = (inner.protocol,) if isinstance(inner.protocol, str) else inner.protocol

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ObjectStore) and self._inner == other._inner

    def __hash__(self) -> int:
        return hash(self._inner)

    def __reduce__(self) -> tuple[Any, ...]:
        return guarded, (self._inner,)

    def _ask(self, name: str, path: str, *args: Any, **kwargs: Any) -> Any:
        return self._retried(path, partial(getattr(self._inner, name), path, *args, **kwargs))

    def _retried(self, path: str, request: Callable[[], T]) -> T:
        def explained() -> T:
            try:
                return request()
            except OSError as error:
                status, code = reply_of(error)
                if status in (400, 401, 403) and code == str(status):
                    self._ask_why(path)
                raise

        return self._retries(self.unstrip_protocol(path), explained)

    def _ask_why(self, path: str) -> None:
        """A refused HEAD does not say whether the token has expired or access is denied."""
        try:
            if "/" in path.strip("/"):
                self._inner.cat_file(path, start=0, end=1)
            else:
                self._inner.ls(path)
        except OSError as error:
            if reply_of(error)[0] in (400, 401, 403):
                raise

    def info(self, path: str, **kwargs: Any) -> dict[str, Any]:
        return self._ask("info", path, **kwargs)

    def _type(self, path: str) -> str | None:
        try:
            return self.info(path)["type"]
        except FileNotFoundError:
            return None

    def exists(self, path: str, **_: Any) -> bool:
        return self._type(path) is not None

    def isfile(self, path: str) -> bool:
        return self._type(path) == "file"

    def isdir(self, path: str) -> bool:
        return self._type(path) == "directory"

    def modified(self, path: str) -> Any:
        return self._ask("modified", path)

    def ls(self, path: str, detail: bool = True, **kwargs: Any) -> list[Any]:
        return self._ask("ls", path, detail=detail, **kwargs)

    def find(self, path: str, *args: Any, **kwargs: Any) -> Any:
        return self._ask("find", path, *args, **kwargs)

    def cat_file(self, path: str, start: Any = None, end: Any = None, **_: Any) -> bytes:
        # Else s3fs first asks for the size, which doubles the requests.
        whole = {"max_concurrency": 1} if "s3" in self._protocols else {}
        return self._ask("cat_file", path, start=start, end=end, **whole)

    def pipe_file(self, path: str, value: bytes, **kwargs: Any) -> None:
        self._ask("pipe_file", path, value, **kwargs)

    def put_file(self, local: str, path: str, **_: Any) -> None:
        self._retried(path, partial(self._inner.put_file, local, path))

    def cp_file(self, source: str, target: str, **_: Any) -> None:
        if _COPY_AT_ONCE.intersection(self._protocols):
            self._ask("cp_file", source, target)
        else:
            self.pipe_file(target, self.cat_file(source))

    def rm_file(self, path: str) -> None:
        """What is already gone is no fault: the reply to an earlier try may have been lost."""
        try:
            self._ask("rm_file", path)
        except FileNotFoundError:
            return

    def rm(self, path: str, recursive: bool = False, maxdepth: None = None) -> None:
        if not self._parent(path.rstrip("/")).strip("/") and not self.root_marker:
            raise InputError(f"{self.unstrip_protocol(path)} is a whole bucket. It is left alone.")
        for_each(self.rm_file, self.find(path) if recursive else [path])

    def _open(self, path: str, mode: str = "rb", **_: Any) -> Any:
        if mode == "wb":
            return _Writer(partial(self.pipe_file, path))
        if mode != "rb":
            raise ValueError(f"An object is read or written whole, not opened with {mode!r}.")
        return io.BufferedReader(_Reader(self._ask("open", path), partial(self._retried, path)))


class _Writer(io.BytesIO):
    def __init__(self, put: Callable[[bytes], None]) -> None:
        self._put = put

    def close(self) -> None:
        if not self.closed:
            content = self.getvalue()
            super().close()
            self._put(content)


class _Reader(io.RawIOBase):
    def __init__(self, file: Any, retried: Callable[[Callable[[], bytes]], bytes]) -> None:
        self._file, self._retried = file, retried

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._file.seekable()

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def readall(self) -> bytes:
        return self._retried(self._file.read)

    def readinto(self, buffer: Any) -> int:
        content = self._retried(partial(self._file.read, len(buffer)))
        buffer[: len(content)] = content
        return len(content)
