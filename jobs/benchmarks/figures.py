"""Measures every figure of docs/figures.md again, and draws the manual's pictures.

python jobs/benchmarks/figures.py DATA_FOLDER WORK [SECTION ...]

It prints the tables, and keeps them in WORK/SECTION.log. All sections take about 90 minutes on two
cores, and 10 GB in WORK. Let nothing else run meanwhile.
"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
SECTIONS = {
    "probe": ["probe.py {data} {pictures}"],
    "suggest": ["suggest.py {data} --strategies suggest random"],
    "unlabelled": ["pool.py {data} {work} seven images"],
    "wrong-labels": ["audit.py flags {data} --seeds 0 1 --noise sound:0 plausible:20 plausible:40"],
    "classical": [
        "accuracy.py {data} margins",
        "blind_spots.py {data} regression",
        "tags.py {data}/emotions/emotions.mat",
    ],
    "failures": [
        "failures.py {data} in_use monitoring",
        "../experiments/trust_picture.py --out {pictures}/trust.png",
    ],
    "speed": [
        "scale.py {data} {work} exact regions budgets workers million tight",
        "speed.py {work} svc",
        "latency.py",
        "pool.py {data} {work} million",
    ],
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=", ".join(SECTIONS))
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    places = {"data": args.folder, "work": args.work, "pictures": HERE.parents[1] / "docs/img"}
    places = {name: path.resolve() for name, path in places.items()}
    for section in args.sections:
        with (args.work / f"{section}.log").open("w") as log:
            for line in SECTIONS[section]:
                command = [sys.executable, *(word.format(**places) for word in shlex.split(line))]
                done = subprocess.run(
                    command, cwd=HERE, stdout=subprocess.PIPE, text=True, check=True
                )
                for file in (log, sys.stdout):
                    print(f"$ {line}\n{done.stdout}", file=file, flush=True)
