import html
import json
import re
import shutil
from base64 import b64decode
from xml.etree import ElementTree

import numpy as np
import pytest

from lmkl_dask import LocalizedGPClassifier, LocalizedGPRegressor, load, train
from lmkl_dask.cli.main import main
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.report import write_report
from lmkl_dask.report.overview import overview
from lmkl_dask.report.subject import gather
from lmkl_dask.report.what_to_fix import what_to_fix

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


def said(model, data=None):
    subject = gather(model, data, {}, None)
    return " ".join(
        text for one in overview(subject) + what_to_fix(subject) for text in one.sentences
    )


def headings(path):
    return re.findall("<h2>(.*?)</h2>", path.read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def odd_page(odd_model, odd_data, tmp_path_factory):
    return write_report(odd_model, tmp_path_factory.mktemp("page") / "odd.html", data=odd_data)


@pytest.fixture
def files(tmp_path):
    for seed, name in enumerate(("train", "test")):
        a, b = np.random.default_rng(seed).normal(size=(2, 40, 1))
        np.savez(tmp_path / f"{name}.npz", a=a, b=b, y=(a[:, 0] > 0) * 1)
    return tmp_path


def test_names_are_text_in_the_plots(odd_page):
    images = re.findall('base64,(.*?)"', odd_page.read_text(encoding="utf-8"))
    trees = [ElementTree.fromstring(b64decode(image)) for image in images]
    texts = {text for tree in trees for text in tree.itertext()}
    assert {"<img src=x>", r"_$\frac$", r"$\nonsense{$", "猫 &  dog"} <= texts


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_the_page_stands_alone_in_a_browser(odd_page):
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        page, requests = driver.chromium.launch(executable_path=CHROMIUM).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.set_viewport_size({"width": 400, "height": 800})
        page.goto(odd_page.as_uri())
        assert requests == [odd_page.as_uri()]
        assert page.title() == "Report on LocalizedGPClassifier"
        assert "“<img src=x>”" in page.inner_text("body")
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 6 and min(widths) > 300
        assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_findings_give_the_score_and_the_leading_view(odd_model, odd_data, odd_page):
    text = said(odd_model, odd_data)
    assert f"{odd_model.score(odd_data):.1%} are classified correctly" in text
    assert f"best view alone is “{odd_model.view_scores_['alone'].idxmax().item()}”" in text
    assert "What each view adds" in odd_page.read_text(encoding="utf-8")
    assert "None of the checks found a fault" in odd_page.read_text(encoding="utf-8")


def test_findings_name_what_looks_wrong(odd_model, odd_data):
    labels = np.roll(odd_data["label"].values, 1)
    labels[0] = "new"
    text = said(odd_model, odd_data.assign_coords(label=("sample", labels)))
    for fault in ("“new”", "far worse", "largest class", "missed more often", "are off"):
        assert fault in text


@pytest.mark.filterwarnings("ignore")
def test_findings_name_an_unfinished_fit_and_an_unused_view(odd_data):
    data = odd_data.assign(flat=(("sample", "flat_feature"), np.ones((90, 1))))
    text = said(LocalizedGPClassifier(max_iter=1, tol=0, scaling="none").fit(data))
    assert "did not converge" in text and "unused: “flat”" in text


def test_a_regressor_gets_errors_and_predictions(tmp_path):
    a, b = np.random.default_rng(0).normal(size=(2, 60, 1))
    data = make_dataset({"a": a, "b": b}, np.hstack([np.sin(a), a * b]))
    model = LocalizedGPRegressor(scaling="none", n_clusters=1, reliability=False).fit(data)
    assert "root mean squared error" in said(model, data)
    found = headings(write_report(model, tmp_path / "report.html"))
    assert "Predictions" in found and "Confusion" not in found


def test_a_run_finds_its_training_data_and_is_not_scored_on_it(files):
    train(files / "train.npz", files / "run", scaling="none")
    for data in (None, files / "train.npz"):
        subject = gather(files / "run", data, {}, None)
        assert subject.scores is None and len(subject.training.names) == 40
    (files / "train.npz").unlink()
    subject = gather(files / "run", None, {}, None)
    assert "by their ids alone" in subject.omissions[0] and len(subject.training.names) == 40


def test_the_command_reports_on_a_classical_model(files, capsys, monkeypatch):
    monkeypatch.chdir(files)
    train("train.npz", "run", method="mkl")
    (files / "scores.csv").write_text("model,split,accuracy\nmkl,0,0.9\nsvm,0,0.8\n")
    command = "report run --data test.npz --comparison scores.csv --out new/page.html --json"
    assert main(command.split()) == 0
    page = files / "new" / "page.html"
    assert json.loads(capsys.readouterr().out) == {"report": str(page)}
    assert {"Trust in each view", "Comparison", "Confusion", "Settings"} <= set(headings(page))
    with np.load("test.npz") as test:
        accuracy = load("run").score({"a": test["a"], "b": test["b"]}, test["y"])
    assert f"{accuracy:.1%} are classified" in html.unescape(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run --out page.txt", "ends in .html"),
        ("nowhere --out page.html", "does not exist"),
        ("run --out page.html --comparison test.npz", "not a table from lmkl compare"),
        ("run --out page.html --part test", "need data"),
    ],
)
def test_a_faulty_command_writes_nothing(files, capsys, monkeypatch, command, message):
    monkeypatch.chdir(files)
    train("train.npz", "run", method="svm")
    assert main(["report", *command.split()]) == 2
    assert message in capsys.readouterr().err and not (files / "page.html").exists()


@pytest.mark.slow
def test_the_demo_ends_by_naming_its_report(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path / "run")]) == 0
    page = tmp_path / "run" / "report.html"
    assert capsys.readouterr().out.endswith(f"Report: {page}\n")
    assert headings(page)[:2] == ["What to do next", "What to fix"]
