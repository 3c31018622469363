"""A checkout installs and builds where Git writes symbolic links as text files, as on Windows."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from planted import REPOSITORY

pytestmark = pytest.mark.slow


@pytest.fixture
def checkout():
    """A copy of the repository as Git checks it out with `core.symlinks=false`."""
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "docs", "tests")
    copy = shutil.copytree(REPOSITORY, Path("checkout").resolve(), symlinks=True, ignore=ignored)
    for link in [path for path in (copy / "interp").rglob("*") if path.is_symlink()]:
        target = os.readlink(link)
        link.unlink()
        link.write_text(target)
    assert (copy / "interp" / "probes").is_file()
    return copy


def printed(*command, cwd=None):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_an_editable_install_runs_from_inside_and_outside_the_checkout(checkout):
    venv.create("fresh")
    folders = sysconfig.get_paths("venv", vars={"base": str(Path("fresh").resolve())})
    # The new environment sees this one's libraries, but not its own installation of interp.
    Path(folders["purelib"], "libraries.pth").write_text(sysconfig.get_path("purelib"))
    python = shutil.which("python", path=folders["scripts"])
    printed(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", "-e", checkout)
    Path("elsewhere").mkdir()
    where = "import interp.probes as probes; print(probes.__file__)"
    for folder in ("elsewhere", checkout):
        assert Path(printed(python, "-c", where, cwd=folder).strip()).parent == checkout / "probes"
        said = printed(
            python, "-m", "interp", "logit-lens", "--ckpt", "run42", "--json", cwd=folder
        )
        assert json.loads(said)["rows"][-1]["accuracy"] == 1


def test_the_wheel_has_what_the_links_stand_for(checkout):
    printed(sys.executable, "-m", "build", "--wheel", checkout, "--outdir", "dist")
    packed = set(zipfile.ZipFile(next(Path("dist").glob("*.whl"))).namelist())
    linked = ["cli/main.py", "probes/registry.py", "tasks/base.py", "examples/run42/run.json"]
    assert {f"interp/{name}" for name in linked} <= packed
    assert not {"interp/cli", "interp/probes", "interp/tasks", "interp/examples/run42"} & packed
