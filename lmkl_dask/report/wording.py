"""How a report puts names and lists into sentences."""

from collections.abc import Iterable

import pandas as pd

NAMED = 3


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def ranked_names(values: pd.Series, form: str) -> str:
    ranked = values.sort_values(ascending=False, kind="stable").items()
    return listed(form.format(name=quoted(name), value=value) for name, value in ranked)


def listed(items: Iterable[str]) -> str:
    texts = list(items)
    if len(texts) > NAMED + 1:
        texts = [*texts[:NAMED], f"{len(texts) - NAMED} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def quoted(name: object) -> str:
    return f"“{name}”"
