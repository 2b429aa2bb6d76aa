import errno
import fcntl
import os

from fsspec.implementations.memory import MemoryFileSystem

from lmkl_dask.storage.files import copy_tree, flush_files, read_json, remove, write_json
from lmkl_dask.storage.paths import resolve_path


def test_only_what_is_open_for_writing_is_flushed(tmp_path, monkeypatch):
    """Windows refuses anything else."""
    flushed = []

    def fsync(handle):
        if fcntl.fcntl(handle, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        flushed.append(handle)

    monkeypatch.setattr(os, "fsync", fsync)
    write_json(file := resolve_path(tmp_path / "folder/a.json"), 1, durable=True)
    flush_files([file.parent])
    assert len(flushed) == 2


def test_a_copy_is_whole_also_where_the_stores_own_comes_late(tmp_path, monkeypatch):
    monkeypatch.setattr(MemoryFileSystem, "cp_file", lambda *_: None)
    base = resolve_path(f"memory://{tmp_path.name}")
    write_json(base / "source/a.json", 1)
    copy_tree(base / "source", base / "target")
    remove(base / "source")
    assert read_json(base / "target/a.json") == 1
