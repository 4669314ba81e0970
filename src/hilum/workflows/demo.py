"""Runs the real bundles on made-up input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hilum.core.errors import UsageError
from hilum.formats.atomic import atomic_file, atomic_folder
from hilum.formats.dicom.ct_series import write_ct_series
from hilum.reports.page import write_page
from hilum.synthetic.ct.phantom import NODULE_CENTRE, make_phantom
from hilum.synthetic.video import catheter_clip, gallbladder_clip, polyp_clip
from hilum.synthetic.video.catheter_clip import write_prostate_model
from hilum.synthetic.video.puncture_clip import write_demo_insertion
from hilum.workflows.bundle.finding import SHORT_NAMES
from hilum.workflows.console import say
from hilum.workflows.launch import load_job

# Fixed, so that another demo in the same place renews the case instead of adding one.
_PHANTOM_STUDY_UID = "2.25.190348217645093817265409381726540938172"


@dataclass(frozen=True)
class Demo:
    """`write_input` fills a folder, and returns the config keys that point a run at it."""

    title: str
    description: str
    write_input: Callable[[Path], dict[str, Any]]


def _chest_phantom(folder: Path) -> dict[str, Any]:
    with atomic_folder(folder / "export") as draft:
        write_ct_series(make_phantom().ct, draft, StudyInstanceUID=_PHANTOM_STUDY_UID)
    return {"dataset_dir": folder / "export", "nodule": NODULE_CENTRE}


def _clip(write: Callable[[Path], None]) -> Callable[[Path], dict[str, Any]]:
    def write_input(folder: Path) -> dict[str, Any]:
        with atomic_file(folder / "clip.mp4") as draft:
            write(draft)
        return {"dataset_dir": folder / "clip.mp4"}

    return write_input


def _catheter_and_prostate(folder: Path) -> dict[str, Any]:
    with atomic_folder(folder / "model") as draft:
        write_prostate_model(draft)
    return _clip(catheter_clip.write_demo_clip)(folder) | {"mesh": folder / "model"}


DEMOS = {
    "lung": Demo("Chest CT", "A chest phantom with a nodule, written as a DICOM export.", _chest_phantom),
    "overlay": Demo(
        "Catheter overlay", "A rendered catheter, and a made-up prostate with a lesion.", _catheter_and_prostate
    ),
    "track": Demo("Tissue tracking", "A rendered polyp, with puffs of smoke.", _clip(polyp_clip.write_demo_clip)),
    "guide": Demo("Cutting guidance", "A rendered gallbladder and tool.", _clip(gallbladder_clip.write_demo_clip)),
    "puncture": Demo(
        "Puncture detection",
        "A needle painted into made-up ultrasound, with its force and plan. The plan protects vessels, which the "
        "shipped weights miss too often, so the advice is to stop all the way to the target.",
        write_demo_insertion,
    ),
}


def run_demo(output_dir: str | Path = "hilum-demo", tasks: Sequence[str] = ()) -> Path:
    """Runs `tasks`, or else all, and returns the page that links their reports."""
    folder = Path(output_dir)
    short_names = {name: short for short, name in SHORT_NAMES.items()}
    tasks = [short_names.get(task, task) for task in tasks]
    if unknown := [task for task in tasks if task not in DEMOS]:
        raise UsageError(f"there is no demo of {unknown[0]!r}; choose from {', '.join(DEMOS)}")
    entries = []
    for task in tasks or DEMOS:
        demo = DEMOS[task]
        say(f"{demo.title}: {demo.description}")
        (folder / "input" / task).mkdir(parents=True, exist_ok=True)
        options = demo.write_input(folder / "input" / task)
        outcome = load_job(task, overrides={"output_dir": folder / task, **options}).run()
        outcome.raise_first_error()
        report = outcome.cases[0].folder.relative_to(folder) / "report.html"
        entries.append({"task": task, "demo": demo, "report": report.as_posix()})
    write_page(folder / "index.html", "demo.html", title="Demo", entries=entries)
    return folder / "index.html"
