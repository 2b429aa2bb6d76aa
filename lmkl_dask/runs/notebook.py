"""Shows a submitted job in Jupyter, while the notebook goes on with other cells."""

import sys
import threading
from collections.abc import Mapping
from typing import Any

from lmkl_dask.errors import InputError
from lmkl_dask.runs.printing import status_text
from lmkl_dask.runs.status import statuses
from lmkl_dask.waits import in_background


def show_job(first: Mapping[str, Any]) -> None:
    """Keep the cell's output up to date until the job ends. Outside a notebook, do nothing."""
    ipython = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        return
    from IPython.display import display

    handle = display({"text/plain": status_text(first)}, raw=True, display_id=True)
    threading.Thread(target=_follow, args=(handle, first), name="lmkl-job", daemon=True).start()


def _follow(handle: Any, first: Mapping[str, Any]) -> None:
    def show(text: str) -> None:
        # As plain text, so that no name or message of the user's is taken for markup.
        handle.update({"text/plain": text}, raw=True)

    try:
        with in_background():
            for status in statuses(first["folder"]):
                if status["started"] != first["started"]:
                    return show(f"This job has ended, and another has run in {first['folder']}.")
                show(status_text(status))
    except (InputError, OSError) as error:
        show(f"The job's status cannot be read: {error}")
