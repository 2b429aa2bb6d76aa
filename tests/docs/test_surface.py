"""The public surface and the stored schema are as released, and as the manual says."""

import ast
import re
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path
from pkgutil import resolve_name

import pytest

from lmkl_dask.runs.loading import know_all_classes
from lmkl_dask.storage.schema import KINDS, fields_of
from tests.docs.surface import surface

ROOT = Path(__file__).parents[2]


def test_every_released_name_parameter_and_flag_remains():
    released = Path(__file__).with_name("released.txt").read_text().splitlines()
    assert len(released) > 1000
    assert not set(released) - set(surface())


def test_the_manual_and_the_notebooks_use_only_what_the_reference_lists():
    public, reference = set(surface()), (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("notebooks/*.ipynb")]
    for page in (page for page in pages if page.name != "architecture.md"):
        text = page.read_text(encoding="utf-8")
        for module, names in re.findall(r"from (lmkl_dask[\w.]*) import ([\w, ]+)", text):
            for name in names.split(", "):
                assert f"{module}.{name}" in public and name in reference, (page.name, name)


def test_the_formats_page_names_every_stored_field():
    know_all_classes()
    lines = (ROOT / "docs/formats.md").read_text(encoding="utf-8").splitlines()
    for kind, cls in KINDS.items():
        text = " ".join(line for line in lines if f"`{kind}`" in line.split(" | ")[0])
        for name, (_, dims) in fields_of(cls).items():
            if not hasattr(cls, "_method"):  # estimators share most fields, listed once
                assert f"`{name}{f'({chr(44).join(dims)})' * bool(dims)}`" in text.replace(
                    ", ", ","
                ), (kind, name)
            else:
                assert any(f"`{name}" in line for line in lines), (kind, name)


def test_the_jobs_import_only_what_exists():
    for path in ROOT.glob("jobs/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("lmkl_dask"):
                assert all(
                    resolve_name(f"{node.module}.{one.name}") is not None for one in node.names
                )


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions and for type checking count too."""
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in ROOT.glob("lmkl_dask/**/*.py")
    }
    imports = {}
    for module, path in files.items():
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        pairs = [
            (n.module, one.name) for n in nodes if isinstance(n, ast.ImportFrom) for one in n.names
        ]
        found = {f"{home}.{name}" if f"{home}.{name}" in files else home for home, name in pairs}
        imports[module] = found & files.keys()
    assert len(list(TopologicalSorter(imports).static_order())) == len(files)


@pytest.mark.slow
def test_the_examples_of_the_architecture_page_take_one_file_each(tmp_path):
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    package = shutil.copytree(ROOT / "lmkl_dask", tmp_path / "lmkl_dask")
    examples = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    for folder, code in zip(("kernel/gates", "solvers"), examples, strict=True):
        (package / "gp" / folder / "toy.py").write_text(code, encoding="utf-8")
    script = """
import lmkl_dask
from lmkl_dask.data.examples import digits
data = digits().isel(sample=slice(150))
lmkl_dask.LocalizedGPClassifier(solver="dense").fit(data).save("model.zarr")
model = lmkl_dask.load("model.zarr")
assert model.plan_.solver == "dense" and model.score(data) > 0.95
assert any(getattr(term, "slope", 0) for term in model.model_.kernel.weights.terms)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
