"""What an extractor is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple

from PIL.Image import Image

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError
from lmkl_dask.images.loading import FULL_RANGE

DEPTHS_KEY = "depths"


class View(NamedTuple):
    name: str
    features: int
    kernel: Any
    """The kernel that the view takes by default, as a job file would give it."""


def setting(default: int, least: int, most: int) -> Any:
    return field(default=default, metadata={"range": (least, most)})


@dataclass(frozen=True, eq=False)
class Extractor(ABC):
    """The fields are the settings. They and `learned` are saved with the views and the model."""

    kind: ClassVar[str]
    learned: dict[str, Array] = field(default_factory=dict, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        for one in fields(self):
            if "range" not in one.metadata:
                continue
            value, (least, most) = getattr(self, one.name), one.metadata["range"]
            if type(value) is not int or not least <= value <= most:
                raise InputError(
                    f"Extractor {self.kind!r}: {one.name} must be a whole number from {least} to "
                    f"{most}, not {value!r}."
                )

    @property
    def name(self) -> str:
        """No two extractors of a Dataset have the same."""
        return self.kind

    @property
    def settings(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self) if one.name != "learned"}

    def sample(self, image: Image) -> Array | None:
        """The descriptors of a training image that `learn` needs, if it needs any."""
        return None

    def learn(self, samples: Sequence[Array]) -> dict[str, Array]:
        return {}

    def seen(self, image: Image) -> Image:
        """Extractors that were stored without depths take 65,535 as white in every photo."""
        return image if DEPTHS_KEY in self.learned else image.info.get(FULL_RANGE, image)

    @abstractmethod
    def views(self) -> list[View]: ...

    @abstractmethod
    def describe(self, image: Image) -> list[Array]:
        """One row for each view. A row of NaN is a missing view."""
