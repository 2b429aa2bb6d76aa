import argparse
import json

import pytest

from lmkl_dask.cli.data_commands import add_convert, add_read_flags, inspect_data, read_options
from lmkl_dask.errors import InputError


def parse(*words):
    parser = argparse.ArgumentParser()
    commands = parser.add_subparsers()
    add_convert(commands)
    inspect = commands.add_parser("inspect")
    inspect.add_argument("path")
    inspect.set_defaults(run=inspect_data)
    add_read_flags(inspect)
    return parser.parse_args(list(map(str, words)))


def run(*words):
    args = parse(*words)
    text, result = args.run(args)
    return text, json.loads(json.dumps(result))


def test_only_the_flags_given_become_options():
    assert read_options(parse("inspect", "x")) == {}
    flags = "--no-header --missing-value 0 --views a=1:3,7 --views b=hog_* --ignore 4,5"
    assert read_options(parse("inspect", "x", *flags.split())) == {
        "header": False,
        "missing_value": 0,
        "views": {"a": ["1:3", "7"], "b": ["hog_*"]},
        "ignore": ["4", "5"],
    }
    with pytest.raises(InputError, match="NAME=COLUMNS"):
        read_options(parse("inspect", "x", "--views", "hog"))


def test_inspect_says_what_was_understood(table, tmp_path):
    table.loc[0, ["hog_0", "hog_1"]] = None
    table.loc[1:2, ["lbp_0", "lbp_1"]] = 0
    table.assign(remark="seen").to_csv(tmp_path / "table.csv", index=False)
    text, result = run("inspect", tmp_path / "table.csv", "--ignore", "remark")
    assert (result["samples"], result["classes"]) == (24, 3)
    assert result["class_sizes"] == table["label"].value_counts().to_dict()
    assert "hog  2 features, 1 missing" in text
    assert "lbp  2 features, 2 all zero" in text
    assert "column remark" in text


def test_convert_adds_replaces_and_removes(table, tmp_path):
    first, second, ids, store = (tmp_path / name for name in ("1.csv", "2.csv", "ids", "d.zarr"))
    table[:10].to_csv(first, index=False)
    table[8:].to_csv(second, index=False)
    ids.write_text("s3\ns20\n")
    assert run("convert", first, "--out", store)[1]["added"] == 10
    assert "14 added, 2 replaced" in run("convert", second, "--out", store, "--update")[0]
    assert run("convert", ids, "--out", store, "--remove")[1]["removed"] == 2
    assert run("inspect", store)[1]["samples"] == 22
