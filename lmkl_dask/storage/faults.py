"""Tells the faults of storage that may pass from those that the user must mend, and retries."""

import errno
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

from lmkl_dask.errors import BusyError, InputError, StorageError
from lmkl_dask.waits import Wait

T = TypeVar("T")

PATIENCE_SECONDS = 30.0
"""How long a request is tried again after it first failed."""
_FEWEST_TRIES = 3
_QUIET_SECONDS = 3.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 4.0

_ANSWERS = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError)
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_OUTAGES = (
    *(errno.EIO, errno.ESTALE, errno.EBUSY, errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE),
    *(errno.ETIMEDOUT, errno.ENOTCONN, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETUNREACH),
    *_FULL,
)
_PASSING_STATUSES = (408, 409, 425, 429)
_PASSING_WORDS = ("expired", "token", "timeout", "skewed", "throttl", "digest", "incomplete")
"""In the code of a refusal with status 400 to 403, such as ExpiredToken."""
_BAD_SETTINGS = (
    "NoCredentialsError",
    "PartialCredentialsError",
    "ProfileNotFound",
    "ParamValidationError",
)
"""Errors of botocore, which is not always installed."""


def reply_of(error: BaseException | None) -> tuple[int, str]:
    """The HTTP status and the store's own code behind an error, or 0 where nothing replied."""
    while error is not None:
        if isinstance(reply := getattr(error, "response", None), dict):  # botocore
            status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            return status, str(reply.get("Error", {}).get("Code", ""))
        # Those of aiohttp, Azure and gcsfs. Errors of the connection have a `code` too.
        for name in ("status", "status_code", *["code"] * (type(error).__name__ == "HttpError")):
            if isinstance(status := getattr(error, name, None), int):
                return status, ""
        error = error.__cause__
    return 0, ""


def kind_of(error: Exception) -> Literal["answer", "passing", "lasting"]:
    """For a failed request to an object store. "No such key" is an answer, not a fault."""
    status, code = reply_of(error)
    if status in _PASSING_STATUSES or (status >= 500 and status != 501):
        return "passing"
    if isinstance(error, _ANSWERS):
        return "answer"
    if status >= 300:
        # A reply to HEAD has no body, and so no code but its status.
        unexplained = code == str(status) and status in (400, 401, 403)
        passing = unexplained or any(word in code.lower() for word in _PASSING_WORDS)
        return "passing" if passing else "lasting"
    ours = isinstance(error, PermissionError | ValueError | TypeError | NotImplementedError)
    return "lasting" if ours or type(error).__name__ in _BAD_SETTINGS else "passing"


class Retries:
    """The tries of all requests to one store."""

    def __init__(self) -> None:
        self._gave_up = -PATIENCE_SECONDS

    def __call__(self, where: str, request: Callable[[], T]) -> T:
        """A lasting fault is a PermissionError, and one that did not pass a StorageError."""
        tries, since = 0, None
        with Wait() as wait:
            while True:
                try:
                    result = request()
                except Exception as error:  # each storage library has errors of its own
                    if (kind := kind_of(error)) == "answer":
                        raise
                    if kind == "lasting":
                        raise PermissionError(f"{where} is refused: {_cause(error)}") from error
                    tries, now = tries + 1, time.monotonic()
                    since = since or now
                    trouble = f"The store of {where} has failed for {now - since:.0f} s: "
                    trouble += f"{_cause(error)}."
                    if self._is_spent(tries, since):
                        self._gave_up = now
                        remedy = "Once it answers, the same command continues."
                        raise StorageError(f"{trouble} {remedy}") from None
                    if now - since > _QUIET_SECONDS:
                        wait.tell(f"{trouble} Trying again.")
                    pause = min(_FIRST_PAUSE * 2 ** (tries - 1), _LONGEST_PAUSE)
                    time.sleep(pause * random.uniform(0.5, 1))
                else:
                    self._gave_up = -PATIENCE_SECONDS
                    return result

    def _is_spent(self, tries: int, since: float) -> bool:
        """The clean-up after an outage does not wait it out again for every request."""
        now = time.monotonic()
        if now - self._gave_up < PATIENCE_SECONDS:
            return tries >= _FEWEST_TRIES or now - since > _QUIET_SECONDS
        return tries >= _FEWEST_TRIES and now - since > PATIENCE_SECONDS


def _cause(error: Exception) -> str:
    status, code = reply_of(error)
    text = (getattr(error, "strerror", None) or str(error) or type(error).__name__).rstrip(".")
    return (
        f"{text} (HTTP {status} {code.removeprefix(str(status))}".strip() + ")" if status else text
    )


def is_lasting(error: Exception) -> bool:
    """Whether the error that ended a command would end it again until the user mends something."""
    if isinstance(error, InputError):
        return not isinstance(error, BusyError)
    return isinstance(error, PermissionError) or getattr(error, "errno", None) == errno.EROFS


def require_no_fault(error: BaseException, path: Any) -> None:
    """Before an error is taken for damage to `path`: raises it as a fault if it is one."""
    if isinstance(error, PermissionError):
        raise InputError(f"Cannot use {path}: {error}") from None
    if isinstance(error, OSError) and error.errno in _OUTAGES:
        raise StorageError(
            f"The disk of {path} failed: {error}. Once it works, the same command continues."
        ) from None


@contextmanager
def naming_faults(path: Any) -> Iterator[None]:
    """Around a job or a save, which tell a full disk or an outage as an OSError with the remedy."""
    try:
        yield
    except StorageError as error:
        raise OSError(str(error)) from None
    except OSError as error:
        if error.errno not in _FULL:
            raise
        raise OSError(
            f"There is no room left while writing {path}: {error.strerror}. Free some space; "
            "the same command then continues."
        ) from None
