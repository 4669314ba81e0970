import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]

if os.environ.get("PYTEST_XDIST_WORKER"):
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # Threads that wait for a core slow every process down.


def unavailable(reason):
    """CI has everything, so there a missing piece is a failure."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def data_dir():
    """The real data."""
    folder = Path(os.environ.get("HILUM_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        unavailable("real data not found; set HILUM_DATA")
    return folder


@pytest.fixture(scope="session")
def program():
    """Finds a program on PATH: `program("dciodvfy")`."""
    search_path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    return lambda name: shutil.which(name, path=search_path) or unavailable(f"{name} is not installed")


@pytest.fixture(scope="session")
def bundles_dir():
    return ROOT / "monai_bundles"


@pytest.fixture(scope="session")
def phantom():
    from hilum.synthetic.ct.phantom import make_phantom

    return make_phantom()


@pytest.fixture(scope="session")
def labelled_frames(tmp_path_factory):
    """Four rendered videos of two frames each, with masks."""
    from PIL import Image

    from hilum.synthetic.video.catheter_clip import catheter_clip

    folder = tmp_path_factory.mktemp("labelled")
    for video in range(4):
        for place, frame in enumerate(catheter_clip(2, (96, 128), seed=video)):
            for kind, picture in (("images", frame.image), ("masks", frame.mask)):
                (folder / kind / f"case{video}").mkdir(parents=True, exist_ok=True)
                Image.fromarray(picture).save(folder / kind / f"case{video}" / f"{place}.png")
    (folder / "labels.json").write_text('{"tool": 1, "tube": 2}')
    return folder


@pytest.fixture
def quick_fit(monkeypatch):
    """Scene checks learn from a handful of pictures."""
    from hilum.workflows.training.video import scene_check as scene_training

    monkeypatch.setattr(scene_training, "_PICTURES_PER_SOURCE", 4)
    monkeypatch.setattr(scene_training, "_RENDERED_PICTURES", 1)
    monkeypatch.setattr(scene_training, "_VIEWS_PER_PICTURE", 1)


@pytest.fixture(scope="session")
def demo_folder(tmp_path_factory):
    """What `hilum demo` writes; made once, however many processes run the tests."""
    from filelock import FileLock

    from hilum.workflows.demo import run_demo

    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if os.environ.get("PYTEST_XDIST_WORKER") else own) / "demo"
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "index.html").exists():
            run_demo(folder)
    return folder


@pytest.fixture(scope="session")
def old_release(tmp_path_factory):
    """Runs the `hilum` of release 0.2.0, taken from this repository's history: `old_release("copy", "lung", ...)`."""
    archive = subprocess.run(
        ["git", "archive", "ddae8da", "src", "data_specs", "monai_bundles"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        unavailable("release 0.2.0 is not in this clone's history")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)

    def run(*arguments):
        command = [sys.executable, "-m", "hilum", *map(str, arguments)]
        done = subprocess.run(
            command, env=os.environ | {"PYTHONPATH": str(folder / "src")}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr

    return run


@pytest.fixture(scope="session")
def monai_label_packages():
    """A folder with MONAI Label, which is kept apart from our own environment."""
    if not os.environ.get("MONAI_LABEL_PACKAGES"):
        unavailable("MONAI Label is not installed; see .ci/run")
    return Path(os.environ["MONAI_LABEL_PACKAGES"])


@pytest.fixture
def hilum(capsys):
    """Runs the command in this process: `status, output = hilum("lung", path, "-o", out)`."""
    from hilum.cli.app import main

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return stop.value.code or 0, captured.out + captured.err

    return run


@pytest.fixture(scope="session")
def gltf_errors(program):
    """The errors that the Khronos validator finds in a file."""
    node = program("node")
    if subprocess.run([node, "-e", "require('gltf-validator')"], capture_output=True, cwd=ROOT).returncode:
        unavailable("the glTF validator is not installed: npm install --no-save gltf-validator")
    script = """require('gltf-validator').validateBytes(new Uint8Array(fs.readFileSync(process.argv[1])))
        .then(report => console.log(JSON.stringify(report.issues.messages.filter(issue => issue.severity == 0))))"""
    return lambda path: json.loads(subprocess.check_output([node, "-e", script, path], cwd=ROOT))
