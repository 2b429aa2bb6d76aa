import re

import pytest

from lmkl_dask.cli.main import main


def help_of(capsys, *command):
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--help"])
    return capsys.readouterr().out


def test_the_commands_come_in_the_order_of_the_loop_and_each_explains_itself(capsys):
    commands = re.findall(r"^  ([a-z]+) ", help_of(capsys), re.MULTILINE)
    loop = ["features", "convert", "suggest", "train", "retrain", "predict", "report", "monitor"]
    assert [name for name in commands if name in loop] == loop
    for name in commands:
        assert help_of(capsys, name).startswith(f"usage: lmkl {name} ")


def test_train_leads_with_its_main_settings(capsys):
    text = help_of(capsys, "train")
    assert text.startswith("usage: lmkl train DATA|JOB.toml [options]\n")
    assert text.index("--out") < text.index("time_budget") < text.index("--delimiter")
