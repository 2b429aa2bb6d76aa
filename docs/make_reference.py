"""Writes docs/reference.md from the code's docstrings, signatures and parser: `make reference`."""

import argparse
import inspect
import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import lmkl_dask
from lmkl_dask import errors, mkl
from lmkl_dask.catalogue.reading import IMAGE_OPTIONS
from lmkl_dask.cli.main import make_parser
from lmkl_dask.estimators.parameter_docs import GAUSSIAN_PROCESS, MAIN_SETTINGS
from lmkl_dask.gp.settings import RECIPES
from lmkl_dask.kernels.base import kernel_classes
from lmkl_dask.mkl.parameter_docs import CLASSICAL
from lmkl_dask.runs import job
from lmkl_dask.runs.methods import DEFAULT_METHOD, METHOD_NAMES, estimator_class

PAGE = Path(__file__).with_name("reference.md")
PROCESSES = (lmkl_dask.LocalizedGPClassifier, lmkl_dask.LocalizedGPRegressor)
JOB_KEYS = {
    "method": f"One of {', '.join(METHOD_NAMES)}. By default {DEFAULT_METHOD}.",
    "task": f"One of {', '.join(job.TASKS)}.",
    "data": "`path`, relative to the job file; the [flags for reading data](#reading-data), with _ "
    f"for -; for photos, {' and '.join(IMAGE_OPTIONS)} as in [lmkl features](#lmkl-features).",
    "model": "Any parameter of the method's estimator. `random_state` is 0 by default.",
    "out": "The folder to use without `--out`; by default the job file's name with `.run`.",
    "cluster": "Where the job runs. See [operations](reference/operations.md#clusters).",
    "retrain": "How a candidate is judged. See [operations](reference/operations.md#retraining).",
    "plan": "Written by a run, as a record. A new run makes its own.",
}
INNER = {
    "lmkl_dask.data.examples": ("digits", "four_gaussians", "spoil"),
}
PROMISE = (
    "This page lists all that is public. A program that uses only these names, parameters and "
    "flags keeps working in every later release. Anything else in the package may change."
)
SHARED = ("reading data", "where to run")
RULES = (
    "Further pages have the rules of [reading data](reference/reading.md), "
    "[stores](reference/stores.md) and [operations](reference/operations.md), the "
    "[scores, columns and findings](reference/outputs.md), and "
    "[kernels and the classical methods](reference/methods.md)."
)
OF_THE_RECIPE = {
    *("recipe", "clustering", "soft_clusters", "rank", "alpha_prior", "learn_weights"),
    *RECIPES["paper"].keys() - {*MAIN_SETTINGS, "scaling"},
}
FIRST_FUNCTIONS = ("read", "convert", "suggest", "train", "retrain", "load", "monitor", "submit")


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [[cell.replace("|", r"\|") for cell in row] for row in [header, *rows]]
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def prose(thing: Any) -> str:
    """A docstring without its list of parameters."""
    text = inspect.cleandoc(thing.__doc__ or "").split("\n\nParameters\n")[0]
    return re.sub(r"\bdocs/(\w+\.md)", r"[\1](\1)", text).replace("<", "&lt;")


def one_line(thing: Any) -> str:
    return " ".join(prose(thing).split())


def defaults(thing: Any) -> dict[str, Any]:
    return {name: one.default for name, one in inspect.signature(thing).parameters.items()}


def call(name: str, thing: Any) -> str:
    signature = inspect.signature(thing)
    bare = [one.replace(annotation=one.empty) for one in signature.parameters.values()]
    bare = [one for one in bare if one.name != "self"]
    return f"`{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}`"


def members(classes: Iterable[type]) -> str:
    """The project's own public methods and properties, each once."""
    rows: dict[str, str] = {}
    for cls in classes:
        for name, member in inspect.getmembers(cls):
            function = member.fget if isinstance(member, property) else member
            ours = inspect.isfunction(function) and function.__module__.startswith("lmkl_dask")
            if ours and not name.startswith("_"):
                shown = f"`{name}`" if isinstance(member, property) else call(name, member)
                rows[shown] = rows.get(shown) or one_line(function)
    return table(["Member", "Meaning"], sorted(rows.items()))


def parameters() -> dict[str, Any]:
    return defaults(PROCESSES[1]) | defaults(PROCESSES[0])


def settings(names: Iterable[str], recipes: dict[str, str]) -> str:
    """`recipes` has the title of each recipe's column of defaults."""
    rows = []
    for name in names:
        shown = [f"`{RECIPES[recipe].get(name, parameters()[name])!r}`" for recipe in recipes]
        only = "" if name in defaults(PROCESSES[1]) else " Classifier only."
        rows.append([f"`{name}`", *shown, GAUSSIAN_PROCESS[name] + only])
    return table(["Parameter", *recipes.values(), "Meaning"], rows)


def main_settings() -> Iterator[str]:
    yield "## The main settings"
    yield (
        "None is required. Give one as `--set class_weight=balanced`, under `[model]` in a job "
        "file, or as a keyword of `train`, `retrain` or an estimator."
    )
    yield settings(MAIN_SETTINGS, {"auto": "Default"})


def gaussian_process() -> Iterator[str]:
    yield "## The Gaussian process"
    for cls in PROCESSES:
        yield f"`lmkl_dask.{cls.__name__}`: {one_line(cls)}"
    yield members(PROCESSES)
    yield (
        "Besides [the main settings](#the-main-settings) and those of "
        "[the published recipe](#the-published-recipe), they take these."
    )
    others = [name for name in parameters() if name not in {*MAIN_SETTINGS, *OF_THE_RECIPE}]
    yield settings(others, {"auto": "Default"})


def published_recipe() -> Iterator[str]:
    yield "## The published recipe"
    yield (
        f"`recipe`: {GAUSSIAN_PROCESS['recipe']} These settings are for reproducing the paper, or "
        "for studying one part of the model. Other users can leave them alone."
    )
    in_table = OF_THE_RECIPE - {"recipe"} | RECIPES["paper"].keys()
    names = [name for name in parameters() if name in in_table]
    yield settings(names, {"auto": "Default", "paper": "Paper"})


def classical_methods() -> Iterator[str]:
    yield "## The classical methods"
    yield "In `lmkl_dask.mkl`. They take the same forms of input, and share these parameters."
    classes = [getattr(mkl, name) for name in mkl.__all__]
    first = defaults(classes[0])
    shared = [name for name in first if all(name in defaults(cls) for cls in classes)]
    used = [name for name in CLASSICAL if any(name in defaults(cls) for cls in classes)]
    rows = [[f"`{n}`", f"`{first[n]!r}`" if n in shared else "below", CLASSICAL[n]] for n in used]
    yield table(["Parameter", "Default", "Meaning"], rows)
    yield members(classes)
    for method in METHOD_NAMES:
        if method == DEFAULT_METHOD:
            continue
        yield f"### method = {method}"
        for task in ("classification", "regression"):
            cls = estimator_class(method, task)
            own = [f"{name}={one!r}" for name, one in defaults(cls).items() if name not in shared]
            yield f"`{cls.__name__}({', '.join(own)})`"
            yield prose(cls)


def functions() -> Iterator[str]:
    yield "## Functions"
    for module in map(import_module, ("lmkl_dask", "lmkl_dask.images", "lmkl_dask.report", *INNER)):
        names = INNER.get(module.__name__) or module.__all__
        for name in dict.fromkeys([*(one for one in FIRST_FUNCTIONS if one in names), *names]):
            if inspect.isfunction(function := getattr(module, name)):
                yield f"### {module.__name__}.{name}"
                yield call(name, function)
                yield prose(function)


def kernels() -> Iterator[str]:
    yield "## Kernels"
    yield "In `lmkl_dask.kernels`. A job file gives one by its `kind`."
    module, rows = import_module("lmkl_dask.kernels"), []
    for name in module.__all__:
        thing = getattr(module, name)
        kinds = ", ".join(kind for kind, cls in kernel_classes().items() if cls is thing)
        rows.append([call(name, thing), kinds, one_line(thing)])
    yield table(["Name", "kind", "Meaning"], rows)


def faults() -> Iterator[str]:
    yield "## Errors and warnings"
    yield "In `lmkl_dask.errors`."
    classes = [cls for _, cls in inspect.getmembers(errors, inspect.isclass)]
    rows = [[f"`{c.__name__}`", one_line(c)] for c in classes if issubclass(c, Exception)]
    yield table(["Class", "Meaning"], rows)


def flag_row(action: argparse.Action) -> tuple[str, str]:
    choices = "|".join(map(str, action.choices or ()))
    value = "" if action.nargs == 0 else str(action.metavar or choices or action.dest.upper())
    required = " (required)" if action.required and action.option_strings else ""
    shown = f"{', '.join(action.option_strings)} {value}".strip()
    return f"`{shown}`", (action.help or "").replace("%%", "%").replace("*", r"\*") + required


def commands() -> Iterator[str]:
    (chooser,) = [one for one in make_parser()._actions if isinstance(one.choices, dict)]
    own, shared, groups = {}, {}, {}
    for name, parser in chooser.choices.items():
        groups[name] = {one.title: one for one in parser._action_groups if one.title in SHARED}
        shared |= {title: group._group_actions for title, group in groups[name].items()}
        grouped = [one for group in groups[name].values() for one in group._group_actions]
        own[name] = [
            one
            for one in parser._actions
            if one.dest not in ("help", "json") and one not in grouped
        ]
    yield "## Commands"
    sections: dict[str, list[str]] = {}
    for name, parser in chooser.choices.items():
        sections.setdefault(parser.get_default("section"), []).append(f"[{name}](#lmkl-{name})")
    yield table(["To", "Commands"], [[to, ", ".join(links)] for to, links in sections.items()])
    yield (
        "With `--json`, standard output is one JSON object. Progress goes to standard error. The "
        "exit status is 0 for success, 2 for a fault in the input, 3 for a rejected candidate, 4 "
        "for a faulty view in `monitor`, and 1 otherwise."
    )
    for name, parser in chooser.choices.items():
        text = parser.description or ""
        links = " and ".join(f"[{title}](#{title.replace(' ', '-')})" for title in groups[name])
        yield f"### lmkl {name}"
        yield f"{text[:1].upper()}{text[1:]}." + f" It takes the flags for {links}." * bool(links)
        yield table(["Argument", "Meaning"], map(flag_row, own[name]))
    for title, actions in shared.items():
        yield f"### {title.capitalize()}"
        yield table(["Flag", "Meaning"], map(flag_row, actions))


def job_file() -> Iterator[str]:
    yield "## The job file"
    yield "TOML. Flags override it, and an unknown key is an error. `jobs/` has examples."
    rows = [[f"`{key}`", JOB_KEYS[key]] for key in (*job._WORDS, "out")]
    yield table(["Key", "Meaning"], rows + [[f"`[{key}]`", JOB_KEYS[key]] for key in job._TABLES])


def reference() -> str:
    parts = [main_settings, commands, job_file, functions, gaussian_process, kernels, faults]
    parts += [published_recipe, classical_methods]
    blocks = [block for part in parts for block in part() if block]
    titles = [block[3:] for block in blocks if block.startswith("## ")]
    contents = " · ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in titles)
    note = "<!-- Made from the code by `make reference`. Edit the docstrings, not this page. -->"
    return "\n\n".join(["# Reference", note, PROMISE, RULES, contents, *blocks]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
