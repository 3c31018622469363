"""The commands and code in the docs, and the notebooks, run as written."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from pages import PAGES, outputs
from planted import REPOSITORY


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_commands_run_and_print_what_it_shows(page):
    """Another processor gives other figures, so only the tables' titles are compared."""

    def titles(text):
        return [line.split() for line in re.findall(r"^(.*)\n-+  -", text, re.M)][:1]

    for shown, fresh in outputs(page, skips_slow=True):
        assert shown["code"] and titles(shown["code"]) == titles(fresh), "Run `make outputs`."


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\(([^)#:]+)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")
        ):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
            if anchor:
                text = (page.parent / target).read_text(encoding="utf-8").lower()
                assert f"#-{anchor}\n" in text.replace(" ", "-"), f"{page.name}: {anchor}"


@pytest.mark.slow
def test_result_tables_are_those_of_the_committed_figures():
    script = REPOSITORY / "tools" / "results" / "tables.py"
    done = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted((REPOSITORY / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)
def test_a_notebook_runs(path):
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
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")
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
    example = {
        f"interp/examples/run42/{file.name}" for file in Path("source/checkpoints/run42").iterdir()
    }
    assert packed == example | {
        "interp/" + p.relative_to("source").as_posix().removeprefix("interp/") for p in files
    }
