from types import SimpleNamespace

import numpy as np
import xarray as xr
from sklearn.metrics import roc_auc_score

from lmkl_dask.estimators.method import method_of
from lmkl_dask.report.subject import Subject, gather
from lmkl_dask.report.tables import tables
from lmkl_dask.runs.evaluation import evaluate


def by_class(subject):
    return next(table for table in tables(subject) if "AUC" in table.cells)


def test_without_data_the_classes_are_scored_by_leave_one_out(odd_model):
    table = by_class(gather(odd_model, None, {}, None))
    held = method_of(odd_model).leave_one_out()
    areas = roc_auc_score(held.truth, held.probability, average=None)
    assert table.cells["AUC"].to_dict() == {
        name: f"{area:.3f}" for name, area in zip(odd_model.classes_, areas, strict=True)
    }
    assert "leave-one-out" in table.caption


def test_of_many_classes_the_weakest_are_listed(crowded):
    model, data = crowded
    labels = data["label"].values.copy()
    labels[[98, 99, 198, 199]] = labels[[99, 98, 199, 198]]
    scores = evaluate(model, data.assign_coords(label=("sample", labels)))
    table = by_class(Subject("", model, scores, scores["by_class"]))
    assert set(table.cells.index[:2]) == set(labels[98:100])
    assert len(table.cells) == 30 and "30 of 100" in table.caption


def test_only_weighted_views_list_their_columns():
    wide = np.zeros(100_000)
    wide[[7, 70_000, 3]] = 0.5, 1, 0.001
    weights = {
        "wide": xr.DataArray(wide, dims="feature"),
        "named": xr.DataArray([0.2, 1], {"feature": ["age", "size"]}),
        "even": xr.DataArray(np.ones(3), dims="feature"),
    }
    (table,) = tables(Subject("", SimpleNamespace(feature_weights_=weights)))
    assert table.cells.T.to_dict("list") == {
        "wide": ["100,000", "99,998", "70000 (1.00), 7 (0.50)"],
        "named": ["2", "0", "size (1.00), age (0.20)"],
    }
    assert not list(tables(Subject("", SimpleNamespace(feature_weights_={"a": weights["even"]}))))
