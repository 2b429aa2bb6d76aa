"""The report: one HTML file that needs no other file, no network and no script."""

import io
import os
import warnings
from base64 import b64encode
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure
from upath import UPath

from lmkl_dask.errors import InputError
from lmkl_dask.estimators.method import has_tags
from lmkl_dask.report.next_steps import next_steps
from lmkl_dask.report.overview import overview
from lmkl_dask.report.sections import sections
from lmkl_dask.report.subject import gather
from lmkl_dask.report.tables import tables
from lmkl_dask.report.what_to_fix import what_to_fix
from lmkl_dask.runs.record import filled_parameters
from lmkl_dask.storage.files import writing


def write_report(
    model: Any,
    out: str | os.PathLike[str],
    *,
    data: Any = None,
    comparison: Any = None,
    read_options: Mapping[str, Any] | None = None,
) -> Path:
    """Write the report on a fitted model, a run or a retraining folder; return its path.

    `data`, a Dataset or a path, is checked for failing views, and scored if it has labels.
    `comparison` is the result of `compare`, or the table from `lmkl compare --out`.
    """
    path = Path(out).absolute()
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"The report needs a file name that ends in .html, not {out}.")
    subject = gather(model, data, dict(read_options or {}), comparison)
    fitted = subject.model
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lmkl_dask.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["address"] = _address
    text = environment.get_template("page.html").render(
        subject=subject,
        estimator=type(fitted).__name__,
        next_steps=next_steps(subject),
        advice=what_to_fix(subject),
        overview=overview(subject),
        sections=sections(subject),
        tables=tables(subject),
        columns="tags" if has_tags(fitted) else "classes",
        seconds=fitted.stage_seconds_,
        settings=filled_parameters(fitted),
        plan=getattr(fitted, "plan_", None),
        version=metadata.version("lmkl-dask"),
    )
    with writing(UPath(path)) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")
    return path


def _address(figure: Figure) -> str:
    """The browser draws the text, so that names in any script get a font."""
    image = io.BytesIO()
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "lmkl"}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(image, format="svg", dpi=150, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(image.getvalue()).decode()}"
