"""Studies per hour with one and two workers, memory over a long run, and what the scheduler costs per study."""

import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
from ct_inputs import BENCHMARK_SERIES
from timing import print_table, task_command

from hilum.core.outcome import CaseResult
from hilum.formats.studies import read_only_scan
from hilum.formats.volumes import write_nifti
from hilum.workflows.bundle.recipe import Recipe
from hilum.workflows.cohort.loop import CohortJob

STUDIES = 100
STUDIES_ON_WORKERS = 30
TINY_STUDIES = 10_000


class NoWork(CohortJob[int]):
    """Notes when each input is handed over, and does nothing else."""

    def identify(self, item: int) -> dict[str, Any]:
        return {"case": str(item)}

    def process(self, item: int) -> CaseResult:
        return CaseResult(str(item), facts={"time": time.time()})


def cohort_of(volume: Path, count: int) -> Path:
    folder = volume.with_name(f"cohort-{count}")
    folder.mkdir()
    for number in range(count):
        (folder / f"{number}.nii").hardlink_to(volume)
    return folder


def throughput(volume: Path, count: int, workers: int) -> list[object]:
    """The rate is taken from when the first tenth is done, which leaves out starting up."""
    output = volume.with_name(f"out-{workers}")
    command = task_command("hilum", "lung", cohort_of(volume, count), output, mask_only=True, workers=workers)
    process = psutil.Popen([str(part) for part in command], stderr=subprocess.PIPE, text=True)
    finished = []
    for line in process.stderr:
        if ": done" in line:
            memory = sum(one.memory_info().rss for one in (process, *process.children(recursive=True)))
            finished.append((time.perf_counter(), memory / 2**20))
    if process.wait() or len(finished) != count:
        raise SystemExit(f"only {len(finished)} of {count} studies were done")
    times, memory_mb = zip(*finished[count // 10 :], strict=True)
    half = len(times) // 2
    return [
        workers,
        count,
        3600 * (len(times) - 1) / (times[-1] - times[0]),
        max(memory_mb[:half]),
        max(memory_mb[half:]),
    ]


def scheduler_cost_ms(output: Path) -> float:
    job = {"_target_": "cohort.NoWork", "dataset": "@dataset", "output_dir": str(output), "workers": "@workers"}
    outcome = Recipe({"job": job, "dataset": f"$range({TINY_STUDIES})", "workers": 2}).build_job().run()
    times = [case.facts["time"] for case in outcome.cases]
    return 1000 * (max(times) - min(times)) / TINY_STUDIES


def main() -> None:
    with TemporaryDirectory() as scratch:
        volume = Path(scratch, "chest.nii")
        write_nifti(read_only_scan(BENCHMARK_SERIES).volume, volume)
        rows = [throughput(volume, STUDIES, 1), throughput(volume, STUDIES_ON_WORKERS, 2)]
        print_table(("Workers", "Studies", "Masks per hour", "MB, first half", "MB, second half"), rows)
        cost = scheduler_cost_ms(Path(scratch, "tiny"))
        print_table(("Studies without work", "Milliseconds each, on two workers"), [(TINY_STUDIES, cost)])


if __name__ == "__main__":
    main()
