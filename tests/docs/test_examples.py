"""The manual's python and sh blocks are run, its job files read, and its other commands parsed."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from lmkl_dask.cli.main import main, make_parser
from lmkl_dask.data.examples import digits
from lmkl_dask.runs.job import make_job
from tests.catalogue.shop import shop_rows

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def commands(text):
    lines = re.findall(r"^[ $]*lmkl (.*)", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            # An anchor drops its title's punctuation.
            slugs = [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]
            assert anchor in slugs


@each_page
def test_commands_parse(page):
    text = page.read_text(encoding="utf-8")
    indented = "\n".join(line for line in text.splitlines() if line.startswith("    "))
    for arguments in commands("\n".join([indented, *(code for _, code in blocks(page))])):
        assert make_parser().parse_args(arguments).run


def write_inputs():
    """The files that the pages speak of. Returns the variables that they take for granted."""
    data = digits()
    parts = {"train": (0, 300), "test": (300, 400), "monday": (0, 300), "tuesday": (300, 600)}
    for name, bounds in parts.items():
        part = data.isel(sample=slice(*bounds))
        np.savez(f"{name}.npz", y=part["label"], **{view: part[view] for view in part})
    for row in np.flatnonzero(data["label"] < 2)[:16]:
        (folder := Path("photos") / str(data["label"].values[row])).mkdir(
            parents=True, exist_ok=True
        )
        pixels = (255 * data["pixels"].values[row]).astype(np.uint8).reshape(8, 8)
        Image.fromarray(pixels).resize((64, 64), Image.BICUBIC).save(folder / f"{row}.png")
    for name, products, first in (("shop.csv", 60, 0), ("new.csv", 4, 60)):
        shop_rows(Path("shop"), products, first).to_csv(Path("shop", name), index=False)
    Path("embeddings").mkdir()
    for view in ("pixels", "edges"):
        np.save(f"embeddings/{view}.npy", data[view][:300])
    Path("embeddings/ids.txt").write_text("".join(f"{row}.png\n" for row in range(300)))
    numbers = np.random.default_rng(0).random((20, 4))
    birds = pd.DataFrame(numbers, columns=["hog_0", "hog_1", "span", "mass"])
    species = pd.Series(["owl", "wren"] * 10)
    birds.assign(species=species).to_csv("birds.csv", index=False)
    return {"hog_frame": birds.iloc[:, :2], "word_frame": birds.iloc[:, 2:], "species": species}


def fill_in(path):
    """Label the suggested digits, as a person would."""
    table = pd.read_csv(path, dtype=str)
    rows = table["sample"].str.removesuffix(".png").astype(int)
    table.assign(label=digits()["label"].values[rows]).to_csv(path, index=False)


@pytest.mark.slow
@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = write_inputs() | {"__name__": "example"}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
        elif language == "toml":
            Path("job.toml").write_text(code)
            assert make_job("job.toml").path
        elif language == "sh":
            for arguments in commands(code):
                assert main(arguments) == 0, arguments
                if arguments[0] == "suggest":
                    fill_in(arguments[-1])
