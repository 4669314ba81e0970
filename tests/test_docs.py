"""Every `hilum` command in the docs must parse. Those in `sh` blocks are also run, on small made-up input."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from hilum.cli.app import build_app
from hilum.formats.dicom.ct_series import write_ct_series
from hilum.formats.volumes import write_nifti
from hilum.synthetic.catheter_clip import write_demo_clip
from hilum.synthetic.phantom import make_phantom

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("monai_bundles/*/docs/README.md"))]


def name(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page, language):
    lines = "\n".join(blocks(page, language)).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    phantom = make_phantom((5.0, 2.5, 2.5))
    write_ct_series(phantom.ct, folder / "export")
    write_nifti(phantom.lobes, folder / "labels.nii.gz")
    write_demo_clip(folder / "case.mp4", frames=4)
    (folder / "residents.csv").write_text(blocks(ROOT / "docs" / "statistics.md", "csv")[0])
    (folder / "monai_bundles").symlink_to(ROOT / "monai_bundles")
    return folder


def test_every_command_parses():
    app = typer.main.get_command(build_app())
    found = [words for page in PAGES for words in commands(page, "sh|bash") if words[0] == "hilum"]
    assert len(found) > 30
    for words in found:
        app.commands[words[1]].make_context(words[1], words[2:])


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")], ids=name)
def test_commands_run(page, samples, hilum, monkeypatch):
    monkeypatch.chdir(samples)
    for program, *arguments in commands(page, "sh"):
        if program == "hilum":
            status, output = hilum(*arguments)
        else:
            assert program == "python"
            run = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
            status, output = run.returncode, run.stderr
        assert status == 0, f"{arguments}: {output}"


def test_the_api_example_runs(samples, monkeypatch, capsys):
    monkeypatch.chdir(samples)
    exec(blocks(ROOT / "docs" / "python.md", "python")[0], {})
    assert capsys.readouterr().out.startswith("case-")


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8")):
        file, _, anchor = target.partition("#")
        path = page.parent / file if file else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target
