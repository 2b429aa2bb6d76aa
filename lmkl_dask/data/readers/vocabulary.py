"""The names that the field gives to labels, ids and groups."""

import re

_LABELS = {
    *("label", "labels", "class", "classes", "classlabel", "classlabels", "target", "targets"),
    *("gt", "gnd", "truth", "groundtruth", "truelabel", "truelabels", "ytrue"),
}
_IDS = {"id", "ids", "sample", "samples", "sampleid", "sampleids", "unnamed0"}
_GROUPS = {"group", "groups"}
_BOOKKEEPING = {"mask", "masks", "missing", "missingmask", "missingstatus", "fold", "folds"}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def is_label_name(name: str) -> bool:
    return _plain(name) in _LABELS


def is_y(name: str) -> bool:
    """A weaker hint than the others: y is also a coordinate, and Y a second view."""
    return name.lower() == "y"


def is_id_name(name: str) -> bool:
    return _plain(name) in _IDS


def may_be_id(name: str) -> bool:
    return bool(re.search(r"[\W_](?i:ids?)$|[a-z]I[dD]$|^(?i:index|idx)$", name))


def is_bookkeeping_name(name: str) -> bool:
    """Tables that say which views are missing, or which fold a sample is in."""
    return _plain(name) in _BOOKKEEPING


def is_group_name(name: str) -> bool:
    return _plain(name) in _GROUPS


def is_role_name(name: str) -> bool:
    return is_label_name(name) or is_id_name(name) or is_group_name(name)
