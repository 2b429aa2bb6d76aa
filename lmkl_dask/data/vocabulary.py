"""The names that the field gives to labels, ids, groups and views."""

import re
from collections import Counter
from collections.abc import Sequence

REST = "rest"

_LABELS = {
    *("label", "labels", "class", "classes", "classlabel", "classlabels", "target", "targets"),
    *("gt", "gnd", "truth", "groundtruth", "truelabel", "truelabels", "ytrue"),
}
_IDS = {"id", "ids", "sample", "samples", "sampleid", "sampleids"}
_GROUPS = {"group", "groups"}
_BOOKKEEPING = {"mask", "masks", "missing", "missingmask", "missingstatus", "fold", "folds"}
_SAVED_INDEX = (
    r"|Unnamed: 0(\.\d+)*|__(index_level_\d|null_dask_index)__|level_0|(?i:index|idx)|\.\.\.1"
)
_COUNTER = r"X(\.\d+)?|_c0|column0+|(?i:(s\W*|row\W*)?(no|nr|num|number)\.?|row\W*(names?)?|obs)"
_KEY = r"patient|subject|participant|customer|user|product|barcode|sku|mrn|ean|upc|isbn"
_TIME = r"(?i)t|(time|second|minute|hour|day|week|month|year|age|step|epoch|dose)s?(\W.*|_.*)?"


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def is_label_name(name: str) -> bool:
    return plain(name) in _LABELS


def is_y(name: str) -> bool:
    """A weaker hint than the others: y is also a coordinate, and Y a second view."""
    return name.lower() == "y"


def is_id_name(name: str) -> bool:
    return plain(name) in _IDS


def is_id_list(name: str) -> bool:
    """Whether a file or variable of this name lists the samples."""
    lists = r"(image|img|photo|file|sample)(id|name|path)s|files|paths"
    return is_id_name(name) or bool(re.fullmatch(lists, plain(name)))


def may_be_id(name: str) -> bool:
    return is_id_name(name) or bool(re.search(r"[\W_](?i:ids?)$|[a-z]I[dD]$", name))


def names_things(name: str) -> bool:
    """Whether numbers under this name are more likely names than quantities."""
    return may_be_id(name) or bool(re.fullmatch(rf"({_KEY})(no|nr|number|code)?", plain(name)))


def is_saved_index(name: str) -> bool:
    """What pandas, Arrow and R call the row labels that they write out."""
    return bool(re.fullmatch(_SAVED_INDEX, name))


def is_counter_name(name: str) -> bool:
    return bool(re.fullmatch(_COUNTER, name))


def is_time_name(name: str) -> bool:
    """A quantity that may well run 1, 2, 3."""
    return bool(re.fullmatch(_TIME, name))


def is_bookkeeping_name(name: str) -> bool:
    """Tables that say which views are missing, or which fold a sample is in."""
    return plain(name) in _BOOKKEEPING


def is_group_name(name: str) -> bool:
    return plain(name) in _GROUPS


def is_role_name(name: str) -> bool:
    return is_label_name(name) or is_id_name(name) or is_group_name(name) or name == "Unnamed: 0"


def by_prefix(names: Sequence[str]) -> dict[str, list[int]]:
    """Split hog_0, hog_1, lbp_0, lbp_1 into two views. A few names beside them make a third.

    Returns each view's places among `names`, or nothing if they do not fall into several views.
    """
    for rule in (r"(.*?[^\W\d_])[-_.: ]?\d+", r"([^\W\d_][^\W_]*)[_:/.].+"):
        found = [re.fullmatch(rule, name) for name in names]
        sizes = Counter(match[1] for match in found if match)
        groups: dict[str, list[int]] = {}
        for at, match in enumerate(found):
            groups.setdefault(match[1] if match and sizes[match[1]] > 1 else REST, []).append(at)
        if len(groups.keys() - {REST}) > 1 and len(groups.get(REST, [])) <= len(names) / 10:
            return groups
    return {}
