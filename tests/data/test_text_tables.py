import csv
import gzip
import unicodedata

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from lmkl_dask.data.readers import read
from lmkl_dask.errors import DataWarning, InputError


def text_of(table, **style):
    return table.to_csv(**{"index": False, "lineterminator": "\n"} | style)


def grouped(table, marks):
    swap = str.maketrans(",.", marks)
    numbers = table.select_dtypes("number").map(lambda value: f"{value:,}".translate(swap))
    return table.assign(**numbers)


WAYS = {
    "plain": text_of,
    "semicolons": lambda t: text_of(t, sep=";"),
    "decimal commas": lambda t: text_of(t, sep=";", decimal=","),
    "quoted decimal commas": lambda t: text_of(t, decimal=","),
    "tabs": lambda t: text_of(t, sep="\t"),
    "spaces": lambda t: text_of(t, sep=" "),
    "spaces after commas": lambda t: text_of(t).replace(",", ", "),
    "byte-order mark": lambda t: "\ufeff" + text_of(t),
    "windows": lambda t: text_of(t, lineterminator="\r\n"),
    "old mac": lambda t: text_of(t, lineterminator="\r"),
    "all quoted": lambda t: text_of(t, quoting=csv.QUOTE_ALL),
    "titles": lambda t: "Features, May\n\nby the lab\n" + text_of(t),
    "padded title": lambda t: "Features,,,,,\n,,,,,\n" + text_of(t),
    "empty rows": lambda t: text_of(t).replace("\ns5", "\n\n,,,,,\ns5") + ",,,,,\n\n",
    "trailing delimiter": lambda t: text_of(t).replace("\n", ",\n"),
    "no last line end": lambda t: text_of(t).rstrip(),
    "pandas index": lambda t: text_of(t, index=True),
    "row names of R": lambda t: text_of(t).removeprefix("id,"),
    "decomposed accents": lambda t: unicodedata.normalize("NFD", text_of(t)),
    "thousands with commas": lambda t: text_of(grouped(t, ",.")),
    "thousands with points": lambda t: text_of(grouped(t, ".,"), sep=";"),
    "thousands with spaces": lambda t: text_of(grouped(t, "\xa0,"), sep=";"),
}


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.mark.parametrize("way", WAYS)
def test_a_table_reads_the_same_however_it_was_saved(way, table, saved, assert_holds):
    assert_holds(read(saved(WAYS[way](table))), table)


@pytest.mark.parametrize("way", ["windows", "titles", "empty rows", "byte-order mark"])
@pytest.mark.usefixtures("everything_is_large")
def test_a_large_table_stays_on_disk(way, table, saved, assert_holds):
    dataset = read(saved(WAYS[way](table)))
    assert isinstance(dataset["hog"].data, da.Array)
    assert_holds(dataset, table)


def test_rows_longer_than_the_csv_module_allows_a_cell(saved):
    row = ",".join(["0." + "5" * 1000] * 140)
    assert read(saved(f"{row},a\n{row},b\n{row},a\n"))["features"].shape == (3, 140)


def test_gzip(table, tmp_path, assert_holds):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(text_of(table).encode()))
    assert_holds(read(tmp_path / "t.csv.gz"), table)


@pytest.mark.parametrize("seed", range(40))
def test_random_tables_come_back_exactly(seed, saved):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(12, 40), rng.integers(1, 7)
    values = rng.normal(size=(rows, columns)) * 10.0 ** rng.integers(-8, 8, columns)
    labels = np.resize([["a", "b"], [-1, 1], ["007", "010"]][seed % 3], rows)
    frame = pd.DataFrame(values).add_prefix("f").assign(outcome=labels)
    sep, decimal = [(",", "."), (";", ","), ("\t", ","), (";", "."), ("|", ".")][seed % 5]
    text = text_of(frame, sep=sep, decimal=decimal, header=bool(seed % 2))
    dataset = read(saved(text), label="last")
    assert_array_equal(dataset["features"], values)
    assert dataset["label"].to_numpy().tolist() == labels.tolist()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_asked_for(encoding, table, saved, assert_holds):
    path = saved(text_of(table), encoding=encoding)
    with pytest.raises(InputError, match="encoding"):
        read(path)
    assert_holds(read(path, encoding=encoding), table)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("a,b,label\n", "no rows"),
        ("a,b,label\n1,2,x\n3,y\n5,6,x\n7,8,y\n", "'3,y' has 2"),
        ("a,b,label\n1,2,x\n3,#DIV/0!,y\n5,6,x\n", "column 'b', data row 2"),
        ('a,b,label\n1,2,x\n3,4,"y\n5,6,x\n', "never closed"),
        ("a;b;label\n1.234;2;x\n3.456;4;y\n", "--decimal"),
        ("0,1,2\n0.5,0.1,0.3\n0.2,0.9,0.4\n", "--header"),
        ("a,label,class\n1,x,p\n2,y,q\n", "label, class"),
        ("id,a,label\nk,1,x\nk,2,y\n", "'k' more than once"),
        ("id,a,b\n" + "".join(f"s{n},{n},0.5\n" for n in range(6)) + "Sum,15,3\n", "total"),
    ],
)
def test_a_faulty_or_doubtful_table_names_the_cause(text, message, saved):
    with pytest.raises(InputError, match=message):
        read(saved(text))


def test_a_label_column_of_numbers_never_becomes_a_feature_unasked(table, saved):
    numbers = table.drop(columns="id").assign(label=np.arange(24) % 3)
    path = saved(text_of(numbers, header=False))
    with pytest.raises(InputError, match="--label"):
        read(path)
    assert read(path, label="last")["features"].shape == (24, 4)
    assert read(path, label="none")["features"].shape == (24, 5)


def test_a_copy_of_the_labels_is_refused_as_a_feature(table, saved):
    path = saved(text_of(table.assign(code=pd.factorize(table["label"])[0] + 7)))
    with pytest.raises(InputError, match=r"'code'.* repeats the labels"):
        read(path)
    assert read(path, ignore="code").attrs["unused"] == ["features: column code"]


@pytest.mark.parametrize("spelling", ["OWL", "owl.", "ｏｗｌ"])
def test_labels_that_nearly_match_draw_a_warning(spelling, table, saved):
    table.loc[0, "label"] = spelling
    with pytest.warns(DataWarning, match="different classes"):
        read(saved(text_of(table)))


def test_a_column_of_ids_does_not_become_a_feature_unnoticed(table, saved):
    rows = table.drop(columns="id").assign(index=np.arange(24) + 100, subject_id=np.arange(24) // 2)
    with pytest.warns(DataWarning, match="'subject_id' is a feature"):
        assert_array_equal(read(saved(text_of(rows)))["sample"], rows["index"])


def test_a_few_columns_beside_prefixed_ones_make_a_view(saved):
    names = [f"{view}_{at}" for view in ("hog", "lbp") for at in range(6)] + ["age"]
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 13)), columns=names)
    widths = {name: view.shape[1] for name, view in read(saved(text_of(rows))).items()}
    assert widths == {"hog": 6, "lbp": 6, "rest": 1}


def test_views_by_name_pattern_and_range(table, saved):
    views = {"a": ["lbp_1", "hog_0"], "b": "hog_*", "c": "3:4"}
    dataset = read(saved(text_of(table)), views=views)
    assert_array_equal(dataset["a"], table[["lbp_1", "hog_0"]])
    assert dataset["b_feature"].to_numpy().tolist() == ["hog_0", "hog_1"]
    assert_array_equal(dataset["c"], table[["hog_1", "lbp_0"]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lable": "x"}, "Did you mean 'label'"),
        ({"label": "lable"}, "Did you mean 'label'"),
        ({"ignore": ["hog_9"]}, "hog_9"),
        ({"label": 0}, "count from 1"),
        ({"header": "yes"}, "header cannot be"),
        ({"views": {"a": ["label"]}}, "label"),
    ],
)
def test_a_wrong_option_is_refused(options, message, table, saved):
    with pytest.raises(InputError, match=message):
        read(saved(text_of(table)), **options)


def test_files_are_joined_by_id_and_a_lacking_id_is_a_missing_view(table, tmp_path):
    table[["id", "hog_0", "hog_1"]].to_csv(tmp_path / "hog.csv", index=False)
    table[["id", "lbp_0", "lbp_1"]][:2:-1].to_csv(tmp_path / "lbp.csv", index=False)
    table[["id", "label"]].sample(24, random_state=0).to_csv(tmp_path / "labels.csv", index=False)
    dataset = read(tmp_path)
    assert np.isnan(dataset["lbp"][:3]).all()
    assert_array_equal(dataset["lbp"][3:], table[["lbp_0", "lbp_1"]][3:])
    assert dataset["label"].to_numpy().tolist() == table["label"].tolist()


def test_ids_that_a_spreadsheet_shortened_are_refused(saved, tmp_path):
    saved("id,a\n007,0.5\n12,0.7\n", "one.csv")
    saved("id,b\n7,0.1\n12,0.2\n", "two.csv")
    with pytest.raises(InputError, match=r"'007'.*'7'"):
        read(tmp_path)


def test_files_without_ids_need_the_same_number_of_rows(saved, tmp_path):
    saved("0.5,0.1\n0.7,0.3\n0.2,0.2\n", "one.csv")
    saved("0.1,0.9\n0.2,0.4\n", "two.csv")
    with pytest.raises(InputError, match="one has 3 rows, but two has 2"):
        read(tmp_path)


def test_arff(saved):
    head = "% birds\n@relation r\n@attribute 'wing span' numeric\n@attribute class {a,'b c'}\n"
    dataset = read(saved(head + "@data\n1.5,a\n2.5,'b c'\n", "birds.arff"))
    assert dataset["features"].to_numpy().tolist() == [[1.5], [2.5]]
    assert dataset["label"].to_numpy().tolist() == ["a", "b c"]
