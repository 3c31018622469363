"""The commands and code in the docs, and the notebooks, run as written."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from pages import PAGES, WRITTEN_ON, kind_of_machine, outputs
from planted import REPOSITORY

import interp
from interp.probes.registry import ANALYSES

FIGURE = re.compile(r"-?\d+\.\d+(?:e[-+]\d+)?")


def agree(shown, fresh, tolerance):
    """Whether two outputs have the same words and counts, and nearly the same other figures."""

    def words(text):
        return re.sub("-+", "-", FIGURE.sub("#", text)).split()

    def figures(text):
        return [float(figure) for figure in FIGURE.findall(text)]

    return words(shown) == words(fresh) and figures(shown) == pytest.approx(
        figures(fresh), rel=tolerance, abs=tolerance
    )


def test_outputs_agree_only_if_their_figures_and_words_do():
    shown = "head  effect\n----  ------\n1.0    0.847\nstep 256, robust"
    assert agree(shown, shown.replace("0.847", "0.848"), 0.002)
    for old, new in [("0.847", "0.857"), ("0.847", "-0.847"), ("256", "257"), ("robust", "none")]:
        assert not agree(shown, shown.replace(old, new), 0.002)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_commands_run_and_print_what_it_shows(page):
    """On the kind of machine that wrote the pages, every word and figure is compared.

    Another kind rounds differently. That barely moves the figures of the stored run42. But training
    amplifies it, so there the output for a newly trained model is compared only by its headings.
    """

    def headings(text):
        return [line.split() for line in re.findall(r"^(.*)\n-+  -", text, re.M)][:1]

    is_same_machine = WRITTEN_ON.read_text(encoding="utf-8").strip() == kind_of_machine()
    for code, block, fresh in outputs(page, skips_slow=True):
        shown = block["code"]
        advice = f"Run `make outputs`. The page shows:\n{shown}\nThe code prints:\n{fresh}"
        if is_same_machine or "run42" in code:
            assert agree(shown, fresh, 0.002 if is_same_machine else 0.03), advice
        else:
            assert shown and headings(shown) == headings(fresh), advice


def test_the_python_reference_has_every_public_name():
    of_analyses = {*ANALYSES, *(analysis.options.__name__ for analysis in ANALYSES.values())}
    text = (REPOSITORY / "docs" / "api.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^### (\w+)$", text, re.M)) == set(interp.__all__) - of_analyses


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\(([^)#:]+)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")
        ):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
            if anchor:
                text = (page.parent / target).read_text(encoding="utf-8").lower()
                as_anchors = re.sub(r"[^\w\s#-]", "", text).replace(" ", "-")
                assert f"#-{anchor}\n" in as_anchors, f"{page.name}: {anchor}"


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
