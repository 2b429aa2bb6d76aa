"""Plants faults in a catalogue, and counts those that the report shows.

python jobs/benchmarks/report.py FOLDER --work WORK

FOLDER has a subfolder of photos for each class. Three classes are kept out of the catalogue.
"""

import argparse
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import skimage
from catalogue import FLAGS, catalogue

from lmkl_dask.cli.main import main as lmkl
from lmkl_dask.report.subject import gather
from lmkl_dask.report.what_to_fix import what_to_fix

WRONG, FOREIGN = 40, 13


def planted(rows: pd.DataFrame, photos: pd.Series, rng: np.random.Generator) -> pd.DataFrame:
    """Whole products get a wrong label, and single photos of others are replaced."""
    rows, products = rows.assign(fault=""), list(rng.permutation(rows["product"].unique()))
    while left := WRONG - (rows["fault"] != "").sum():
        at = rows.index[rows["product"] == products.pop()][:left]
        others = sorted(set(rows["kind"]) - set(rows.loc[at, "kind"]))
        rows.loc[at, ["kind", "fault"]] = rng.choice(others), "wrong label"
    textures = sorted(Path(skimage.data_dir).glob("*.png"))
    for fault, pool in {"other class": photos, "scikit-image": textures}.items():
        for photo in rng.choice(pool, FOREIGN, replace=False):
            at = rng.choice(rows.index[rows["product"] == products.pop()])
            rows.loc[at, ["photo", "fault"]] = photo, fault
    return rows


def shown(work: Path, training: pd.DataFrame, new: pd.DataFrame | None = None) -> pd.DataFrame:
    """For each list of the report, its cards by what was planted in their product."""
    work.mkdir(parents=True, exist_ok=True)
    training.drop(columns="fault").to_csv(work / "old.csv", index=False)
    flags = [*FLAGS.split(), "--features", "colour,hog", "--out", str(work / "run")]
    assert lmkl(["train", str(work / "old.csv"), *flags, "--overwrite"]) == 0
    if new is not None:
        new.drop(columns="fault").to_csv(work / "new.csv", index=False)
    counts = {}
    subject = gather(work / "run", None if new is None else work / "new.csv", {}, None)
    for entry in what_to_fix(subject):
        rows = training if new is None or not re.search("Failing|given", entry.heading) else new
        places = [int(card.name.removeprefix("row ")) for card in entry.cards]
        title = entry.heading + " (fault)" * entry.alarming
        counts[title] = rows["fault"].iloc[places].replace("", "sound").value_counts()
    return pd.DataFrame(counts).T


def trial(folder: Path, work: Path, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    rows = catalogue(folder, rng).assign(fault="")
    away = rows["kind"].isin(rng.choice(rows["kind"].unique(), 3, replace=False))
    rows, photos = rows[~away].reset_index(drop=True), rows.loc[away, "photo"]
    is_new = rows["product"].isin(rng.permutation(rows["product"].unique())[:60])
    new = rows[is_new].copy()
    new.loc[rng.random(len(new)) < 0.4, ["photo", "fault"]] = photos.iloc[0], "placeholder"
    cases = {
        "planted": shown(work / "planted", planted(rows, photos, rng)),
        "sound": shown(work / "sound", rows[~is_new], rows[is_new]),
        "failing": shown(work / "sound", rows[~is_new], new),
    }
    return pd.concat(cases)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    trials = {n: trial(args.folder.resolve(), args.work / str(n), n) for n in args.seeds}
    print(pd.concat(trials).fillna(0).astype(int).to_string())
