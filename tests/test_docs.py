"""The commands and code in the docs, and the notebooks, run as written."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from planted import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w+)([^\n]*)\n(.*?)^```", re.S | re.M)


@pytest.fixture
def example(run42):
    shutil.copytree(run42.path, "checkpoints/run42")


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_commands_run(page, example, cli):
    """A block with a title is a file to save. One marked `notest` takes too long, or a network."""
    for language, marks, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title := re.search(r'title="(.*)"', marks):
            Path(title[1]).write_text(code)
        elif language == "python" and "notest" not in marks:
            exec(code, {})
        elif language == "sh" and "notest" not in marks:
            for line in code.splitlines():
                outcome = cli(line.partition("  #")[0].removeprefix("interp "))
                assert outcome.status == 0, f"{line}\n{outcome.err}"


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\(([^)#:]+)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
            if anchor:
                assert (
                    f"# {anchor.replace('-', ' ')}\n"
                    in (page.parent / target).read_text(encoding="utf-8").lower()
                )


def test_result_tables_are_those_of_the_committed_figures():
    script = REPOSITORY / "docs" / "results" / "tables.py"
    done = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted((REPOSITORY / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)
def test_a_notebook_runs(path, example):
    import nbclient
    import nbformat

    Path("notebooks").mkdir()
    notebook = nbclient.execute(nbformat.read(path, 4), cwd="notebooks", timeout=600)
    assert any(
        "text/html" in output.get("data", ())
        for cell in notebook.cells
        for output in cell.get("outputs", ())
    )


@pytest.mark.slow
def test_the_wheel_holds_the_whole_tree():
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "checkpoints")
    shutil.copytree(REPOSITORY, "source", symlinks=True, ignore=ignored)
    subprocess.run(
        [sys.executable, "-m", "build", "source", "--outdir", "dist"],
        check=True,
        capture_output=True,
    )
    packed = {
        name
        for name in zipfile.ZipFile(next(Path("dist").glob("*.whl"))).namelist()
        if ".dist-info" not in name
    }
    files = (
        p
        for top in ("interp", "tasks", "probes", "cli")
        for p in Path("source", top).rglob("*")
        if p.is_file()
    )
    assert packed == {
        "interp/" + p.relative_to("source").as_posix().removeprefix("interp/") for p in files
    }
