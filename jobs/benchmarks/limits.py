"""How long `lmkl train` takes to refuse each file past a limit, and in how much memory.

python -m jobs.benchmarks.limits
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.data.test_limits import FILES


def write(file: Path) -> None:
    FILES[file.name](file)


def refuse(file: Path) -> str:
    command = [Path(sys.executable).with_name("lmkl"), "train", file, "--out", f"{file}.run"]
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr is not None
        message = process.stderr.read().splitlines()[-1]
        _, status, usage = os.wait4(process.pid, 0)
    seconds, busy = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    cost = f"{seconds:4.1f} s  {busy:4.1f} CPU s  {usage.ru_maxrss * 1024 / 1e9:.2f} GB"
    return f"{file.name:20} exit {os.waitstatus_to_exitcode(status)}  {cost}  {message}"


if __name__ == "__main__":
    # Files are written apart, since a child's peak memory starts from that of its parent.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as writer:
        for name in sys.argv[1:] or FILES:
            writer.submit(write, Path(folder, name)).result()
            print(refuse(Path(folder, name)), flush=True)
