"""Measuring and printing, shared by the benchmark scripts."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from hilum.workflows.bundle.finding import find_config

INTERFACES = ("hilum", "monai.bundle", "Python")
ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("HILUM_DATA", ROOT.parent / "shared" / "data"))

# A child's peak memory starts from its parent's, so a small process in between does the starting and measuring.
_WATCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
sys.exit(status)
"""


class ProcessCost(NamedTuple):
    seconds: float
    peak_mb: float


def run_process(*command: object, statuses: Sequence[int] = (0,), env: dict[str, str] | None = None) -> ProcessCost:
    """Wall time and peak resident memory of a whole process."""
    arguments = [str(part) for part in command]
    watcher = [sys.executable, "-S", "-c", _WATCHER, *arguments]
    run = subprocess.run(watcher, capture_output=True, text=True, env=os.environ | (env or {}))
    if run.returncode not in statuses:
        raise SystemExit(f"{' '.join(arguments)} failed:\n{run.stderr[-2000:]}")
    return ProcessCost(*map(float, run.stdout.split()))


def task_command(
    interface: str, task: str, source: Path, output: Path, bundle: str = "", **options: object
) -> list[object]:
    """The command line that runs a task through one of `INTERFACES`. `bundle` is for train and evaluate."""
    leading, outputs = [bundle] if bundle else [], [output] if task != "inspect" else []
    if interface == "Python":
        arguments = json.dumps([[*leading, source, *outputs], options], default=str)
        call = f"import json, sys; from hilum import api; a, k = json.loads(sys.argv[1]); api.{task}(*a, **k)"
        return [sys.executable, "-c", call, arguments]
    if interface == "hilum":
        flags = [
            f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}") for key, value in options.items()
        ]
        return [Path(sys.executable).with_name("hilum"), task, *leading, source, *(f"-o{o}" for o in outputs), *flags]
    config = find_config(bundle or task, task if bundle else "inference")
    flags = [f"--{key}={value}" for key, value in {"dataset_dir": source, "output_dir": output, **options}.items()]
    return [sys.executable, "-m", "monai.bundle", "run", "--config_file", config, *flags]


def median_seconds(work: Callable[[], object], repeats: int = 3, warm_up: int = 1) -> float:
    """The median wall time of a call."""
    times = []
    for _ in range(warm_up + repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times[warm_up:])


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints Markdown, with three significant digits."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"
        return str(value)

    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(cell, row)) + " |", flush=True)
    print()
