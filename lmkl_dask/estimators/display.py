"""How a fitted model shows itself in Jupyter."""

from html import escape
from typing import Any

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from lmkl_dask.estimators.method import has_tags

_MOST_VIEWS, _MOST_CLUSTERS = 12, 12


def view_shares(model: Any) -> pd.Series:
    """The weights by view, scaled to add up to 1 whatever the method."""
    check_is_fitted(model)
    weights = model.weights_.to_series().abs()
    return weights / (weights.sum() or 1.0)


def fitted_html(model: Any) -> str:
    """The state of the fit, its leave-one-out scores, and the trust by view and cluster."""
    kind = "tags" if has_tags(model) else "classes"
    what = f"{len(model.classes_)} {kind}" if hasattr(model, "classes_") else "regression"
    state = "converged" if model.converged_ else "<b>did not converge</b>"
    state = "stopped for time" if getattr(model, "out_of_time_", False) else state
    lines = [f"<b>{escape(type(model).__name__)}</b>: {what}; {state}"]
    if hasattr(model, "loo_scores_") and model.loo_scores_.notnull().all():
        scores = model.loo_scores_.isel(metric=0)
        metric = scores["metric"].item()
        form = ".1%" if metric == "accuracy" else ".4g"
        both = ", ".join(f"{name} {value:{form}}" for name, value in scores.to_series().items())
        lines.append(f"Leave-one-out {metric.replace('_', ' ')}: {both}")
        if hasattr(model, "view_scores_"):
            views = model.view_scores_.to_dataframe().dropna().nlargest(_MOST_VIEWS, "loss")
            for case, words in (("alone", "Of each view alone"), ("without", "Without it")):
                each = ", ".join(f"{name} {value:{form}}" for name, value in views[case].items())
                lines += [f"{words}: {escape(each)}"] * (len(views) > 1)
    if pool := getattr(model, "unlabelled_", None):
        lines.append(escape(pool["summary"]))
    shares = view_shares(model)
    table = shares.nlargest(_MOST_VIEWS).to_frame("share of the trust")
    if hasattr(model, "cluster_weights_"):
        trust = model.cluster_weights_["trust"].to_pandas()
        if 1 < trust.shape[1] <= _MOST_CLUSTERS:
            table = table.join((trust / trust.sum()).fillna(0).add_prefix("cluster "))
    more = f"<p>and {len(shares) - len(table)} more views</p>" * (len(shares) > len(table))
    # These classes keep MathJax from reading dollar signs in a name.
    opening = '<div class="tex2jax_ignore mathjax_ignore">'
    return f"{opening}<p>{'<br>'.join(lines)}</p>{_shaded(table)}{more}</div>"


def _shaded(table: pd.DataFrame) -> str:
    top = table.max(axis=None) or 1.0
    rows = ["<th>view</th>" + "".join(f"<th>{escape(name)}</th>" for name in table.columns)]
    for view, shares in table.iterrows():
        cells = (
            f'<td style="background:rgba(0,114,178,{0.55 * share / top:.2f})">{share:.1%}</td>'
            for share in shares
        )
        rows.append(f"<th>{escape(str(view))}</th>{''.join(cells)}")
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
