import io
import re
from base64 import b64decode

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from lmkl_dask import LocalizedGPClassifier, LocalizedGPRegressor, load, read, train
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.mkl import FixedMKLClassifier
from lmkl_dask.report import write_report
from lmkl_dask.report.model_checks import model_faults
from lmkl_dask.report.subject import Subject, gather
from lmkl_dask.report.what_to_fix import what_to_fix

QUICK = {"scaling": "standard", "max_iter": 5, "tol": 0.05, "random_state": 0, "verbose": False}
WRONG, FOREIGN, MISPLACED = [0, 1, 2, 33, 34, 35, 66, 67, 68, 99, 100, 101], 150, 120


def products(seed=0):
    """Views, labels and groups of 60 products of three samples."""
    rng, groups = np.random.default_rng(seed), np.arange(180) // 3
    views = {name: 4 * np.eye(3)[groups % 3] + rng.normal(0, 0.5, (180, 3)) for name in "abc"}
    return views, groups % 3, groups


def by_heading(model, data=None):
    return {entry.heading: entry for entry in what_to_fix(gather(model, data, {}, None))}


def rows_of(entry):
    names = [name for card in entry.cards for name in (card.name, *card.others)]
    return sorted(int(name.removeprefix("row ")) for name in names)


@pytest.fixture(scope="module")
def sound():
    views, labels, groups = products()
    return LocalizedGPClassifier(**QUICK).fit(views, labels, groups=groups)


def test_sound_data_has_no_fault(sound):
    found = by_heading(sound, make_dataset(*products(1)[:2]))
    assert not any(entry.alarming for entry in found.values())


def test_planted_faults_are_listed_with_each_group_once():
    views, labels, groups = products()
    labels[WRONG] = (labels[WRONG] + 1) % 3
    for view in views.values():
        view[FOREIGN] = -9
    found = by_heading(LocalizedGPClassifier(**QUICK).fit(views, labels, groups=groups))
    wrong = found["Likely wrong labels"]
    assert list(found)[:2] == ["Likely wrong labels", "Samples that look foreign"]
    assert len(wrong.cards) == 4 and {0, 1, 2} < set(rows_of(wrong)) <= set(WRONG)
    assert rows_of(found["Samples that look foreign"]) == [FOREIGN]
    assert wrong.alarming and found["Samples that look foreign"].alarming
    assert "Labelled “1”, looks like “0”" in {card.note for card in wrong.cards}
    shown = [int(card.name[4:]) // 3 for entry in found.values() for card in entry.cards]
    assert len(shown) == len(set(shown))


def test_a_few_foreign_samples_are_a_fault_only_if_they_are_far_out(sound):
    subject = gather(sound, None, {}, None)
    for count, score, alarming in [(6, 6, False), (6, 20, True), (30, 6, True)]:
        subject.audit["foreign"][:] = np.arange(180) < count
        subject.audit["outlier"][:count] = score
        (entry,) = (entry for entry in what_to_fix(subject) if "foreign" in entry.heading)
        assert entry.alarming == alarming and rows_of(entry) == list(range(count))


@pytest.mark.parametrize("fault", ["repeated", "missing", "noise"])
def test_a_failing_view_shows_the_samples_in_which_it_failed(sound, fault):
    views, failed = products(1)[0], np.arange(1, 180, 2)
    noise = np.random.default_rng(0).normal(1, 3, (90, 3))
    views["b"][failed] = {"repeated": views["b"][1], "missing": np.nan, "noise": noise}[fault]
    entry = by_heading(sound, views)["Failing view “b”"]
    assert len(entry.cards) == 6 and set(rows_of(entry)) <= set(failed)


def test_the_worst_class_shows_its_misses_among_unlabelled_rows(sound):
    views, labels, _ = products(1)
    labels, moved = labels.astype(float), np.flatnonzero(labels == 2)[10:]
    labels[:3] = np.nan
    for view in views.values():
        view[moved] = view[moved][:, [2, 1, 0]]
    entry = by_heading(sound, make_dataset(views, labels))["The weakest classes, on the given data"]
    assert entry.sentences[0] == "“2” is missed in 50 of 60 samples (83%), and taken for “0” in 50."
    assert entry.alarming and entry.cards and set(rows_of(entry)) <= set(moved)


@pytest.mark.slow
def test_tags_and_targets_say_what_was_expected():
    views, labels, _ = products()
    targets = labels + np.random.default_rng(0).normal(0, 0.05, 180)
    targets[0] = 1.5
    (card,) = by_heading(LocalizedGPRegressor(**QUICK).fit(views, targets))[
        "Likely wrong labels"
    ].cards
    assert card.name == "row 0" and card.note.startswith("Labelled 1.5, expected ")
    tags = pd.DataFrame({"low": labels < 2, "high": labels > 0}).astype(int)
    tags.loc[[0, 40, 80, 120, 160]] = 1 - tags
    entry = by_heading(LocalizedGPClassifier(**QUICK).fit(views, tags))["Likely wrong labels"]
    assert rows_of(entry) == [0, 40, 80, 120, 160]
    notes = {card.name: card.note for card in entry.cards}
    assert notes["row 0"] == "Should not have “high”. Should have “low”."


@pytest.mark.slow
def test_the_report_says_what_it_could_not_check(tmp_path):
    views, labels, _ = products()
    labels[::15] = (labels[::15] + 1) % 3
    gaps = " ".join(gather(FixedMKLClassifier().fit(views, labels), views, {}, None).omissions)
    assert "foreign samples were not looked for" in gaps and "views were not looked for" in gaps
    np.savez(tmp_path / "train.npz", **views, y=labels)
    train(tmp_path / "train.npz", tmp_path / "run", solver="nystrom", n_landmarks=40, **QUICK)
    found = by_heading(tmp_path / "run")
    assert rows_of(found["Likely wrong labels"]) == list(range(0, 180, 15))
    assert not any("jitter" in text for entry in found.values() for text in entry.sentences)
    assert "landmarks" in gather(load(tmp_path / "run"), None, {}, None).omissions[0]


@pytest.mark.slow
def test_a_catalogue_shows_the_right_photos_or_none(tmp_path):
    (_, labels, groups), rng = products(), np.random.default_rng(0)
    colours = np.where(np.arange(180) == MISPLACED, (labels + 1) % 3, labels)
    for row, colour in enumerate(colours):
        pixels = rng.uniform(0, 120, (32, 32, 3)) + 130 * np.eye(3)[colour]
        Image.fromarray(pixels.astype("uint8")).save(tmp_path / f"{row}.png")
    labels[WRONG] = (labels[WRONG] + 1) % 3
    table = pd.DataFrame({"photo": [f"{row}.png" for row in range(180)], "kind": labels})
    table = table.assign(product=[f"<i>{group}" for group in groups])
    table.to_csv(path := tmp_path / "shop.csv", index=False)
    options = {"label": "kind", "group": "product", "photos": "photo", "features": "colour"}
    model = train(path, run := tmp_path / "run", read_options=options, **QUICK | {"scaling": None})

    def photos(source, data=None):
        page = write_report(source, tmp_path / "page.html", data=data).read_text("utf-8")
        assert "<i>" not in page
        found = re.findall(r'"Photo of row (\d+)" src="data:image/jpeg;base64,(.*?)"', page)
        means = {int(r): np.mean(Image.open(io.BytesIO(b64decode(x))), (0, 1)) for r, x in found}
        return {row: mean.argmax() for row, mean in means.items()}, page

    for found, _ in photos(run), photos(model, read(path, **options)):
        assert MISPLACED in found and {row // 3 for row in WRONG} <= {row // 3 for row in found}
        assert found == {row: colours[row] for row in found}
    table[::-1].to_csv(path, index=False)
    found, page = photos(run)
    assert not found and "has changed since the training" in page


def test_a_few_samples_outside_their_intervals_may_be_chance():
    views = products()[0]
    model = LocalizedGPRegressor(**QUICK).fit({"a": views["a"][:30]}, views["b"][:30, 0])
    for count, narrow in (8, False), (200, True):
        subject = Subject("run", model, {"samples": count, "coverage_90": 0.75})
        assert any("too narrow" in fault for fault in model_faults(subject)) == narrow
