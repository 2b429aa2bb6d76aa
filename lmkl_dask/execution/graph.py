"""A plain Dask task graph, built one call at a time."""

import uuid
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from dask.optimization import cull
from dask.task_spec import List, Task, TaskRef

from lmkl_dask.execution.threads import OneBlasThread

Ref: TypeAlias = Any
"""A value that tasks can take: a task's result, or what a session shares or keeps."""


class Graph:
    """Tasks whose keys are unique to this graph, so that no old result is ever served."""

    def __init__(self) -> None:
        self.tasks: dict[Any, Any] = {}
        self._token = uuid.uuid4().hex

    def add(self, function: Callable[..., Any], *args: Any) -> Ref:
        """Call `function` in a task. Arguments may be refs, or lists that hold refs."""
        key = (f"{function.__name__.strip('_')}-{self._token}", len(self.tasks))
        self.tasks[key] = Task(key, OneBlasThread(function), *map(_resolvable, args))
        return TaskRef(key)

    def adopt(self, tasks: Mapping[Any, Any], key: Any) -> Ref:
        """Take over one result of a Dask collection, with the tasks that it needs."""
        self.tasks |= cull(tasks, [key])[0]
        return TaskRef(key)

    def stands_alone(self) -> bool:
        """Whether it takes nothing that was shared or kept, and so can always be run again."""
        needs = (getattr(task, "dependencies", ()) for task in self.tasks.values())
        return all(key in self.tasks for keys in needs for key in keys)

    def owns(self, ref: Ref) -> bool:
        return isinstance(ref, TaskRef) and ref.key in self.tasks


class Immediate(Graph):
    """Calls each function as it is added, so that its refs are plain values.

    It is for work too small to be worth a scheduler, on what a `ThreadSession` holds.
    """

    def __init__(self) -> None:
        self.tasks = {}

    def add(self, function: Callable[..., Any], *args: Any) -> Ref:
        return function(*args)


def _resolvable(argument: Any) -> Any:
    # Dask unwraps a list whose only item is a plain list, so the items go in as one of its own.
    return List([_resolvable(item) for item in argument]) if type(argument) is list else argument
