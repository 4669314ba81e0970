import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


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
