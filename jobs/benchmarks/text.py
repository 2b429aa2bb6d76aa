"""Text: the accuracy of the default model on TF-IDF, in English and in eleven other scripts.

python jobs/benchmarks/text.py --snippets hutto_ICWSM_2014 --news 3sources --django django

The snippets are in additional_resources of the source package vaderSentiment 3.3.2. The other
texts are the translations of the package Django 5.2, and their class is the part that they are of.
"""

import argparse
import re
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io

import lmkl_dask

LANGUAGES = ("ar", "el", "he", "hi", "ja", "km", "ko", "ru", "ta", "th", "zh_Hans")
PARTS = ("conf", "contrib/admin", "contrib/admindocs", "contrib/auth", "contrib/gis")


def snippets(folder):
    """Those that people rated as clearly positive or negative."""
    for path in sorted(folder.glob("*_GroundTruth.txt")):
        rows = [line.split("\t") for line in path.read_text(errors="replace").splitlines()]
        clear = [row for row in rows if len(row) > 2 and abs(float(row[1])) > 0.5]
        yield path.name.partition("_")[0], [(row[2], float(row[1]) > 0) for row in clear]


def news(folder):
    """The articles come as counts of stemmed words."""
    counts = scipy.io.mmread(folder / "3sources_bbc.mtx").toarray().T.astype(int)
    words = (folder / "3sources_bbc.terms").read_text().split()
    ids = (folder / "3sources_bbc.docs").read_text().split()
    lines = (
        line.split(": ") for line in (folder / "3sources.disjoint.clist").read_text().splitlines()
    )
    topics = {one: topic for topic, members in lines for one in members.split(",")}
    yield (
        "news",
        [
            (" ".join(np.repeat(words, row)), topics[one])
            for row, one in zip(counts, ids, strict=True)
        ],
    )


def translations(folder):
    for language in LANGUAGES:
        rows = []
        for part in PARTS:
            for path in folder.glob(f"{part}/locale/{language}/LC_MESSAGES/django.po"):
                messages = re.findall(r'msgstr(?:\[0\])? ((?:".*"\n)+)', path.read_text())[1:]
                texts = ("".join(re.findall(r'"(.*)"', message)) for message in messages)
                rows += [(re.sub(r"%\(\w+\)\w", "", text).strip(), part) for text in texts]
        yield language, [row for row in rows if row[0]]


def accuracy(rows):
    """Half of the texts train, but at most 500, and up to 1,500 others test."""
    table = pd.DataFrame(rows, columns=["text", "label"]).drop_duplicates("text")
    table = table.sample(frac=1, random_state=0).reset_index(drop=True)
    count = min(len(table) // 2, 500)
    train, test = table[:count], table[count : count + 1500]
    model = lmkl_dask.LocalizedGPClassifier(random_state=0, verbose=False)
    model.fit(lmkl_dask.read(train, text="text"))
    return count, len(test), np.mean(model.predict(test[["text"]]) == test["label"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    readers = {"snippets": snippets, "news": news, "django": translations}
    for name in readers:
        parser.add_argument(f"--{name}", type=Path)
    warnings.simplefilter("ignore")
    for source, folder in vars(parser.parse_args()).items():
        for name, rows in readers[source](folder) if folder else ():
            start = time.process_time()
            trained, tested, share = accuracy(rows)
            seconds = time.process_time() - start
            print(
                f"{name:22} {trained:4} {tested:5} {100 * share:5.1f}% {seconds:5.1f} s", flush=True
            )


if __name__ == "__main__":
    main()
