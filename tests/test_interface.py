"""The commands, the functions and the reference page agree with the probes, and are typed."""

import inspect
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from planted import REPOSITORY

import interp
from interp.analysis.rows import declared_columns, row_classes, row_type_of
from interp.cli.main import app
from interp.probes.registry import ANALYSES

TOOL = runpy.run_path(str(REPOSITORY / "tools" / "interface.py"))
FUNCTIONS = [name for name in interp.__all__ if inspect.isfunction(getattr(interp, name))]


@pytest.mark.slow
def test_what_is_generated_is_up_to_date():
    for path, text in (TOOL["code_files"]() | TOOL["page_files"]()).items():
        assert path.read_text(encoding="utf-8") == text, f"Run `make interface` for {path.name}."


@pytest.mark.parametrize("name", ANALYSES)
def test_command_function_and_probe_have_the_same_options(name):
    command = typer.main.get_command(app).commands[name.replace("_", "-")]
    flags = {option.name: option for option in command.params}
    parameters = inspect.signature(getattr(interp, name)).parameters
    for key, field in ANALYSES[name].options.model_fields.items():
        assert flags[key].default == parameters[key].default == field.default
        said = TOOL["argument_docs"](getattr(interp, name))[key]
        assert said and flags[key].help.startswith(said)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_parameter_is_named_typed_and_documented(name):
    function = getattr(interp, name)
    parameters = inspect.signature(function).parameters
    assert all(TOOL["argument_docs"](function).get(key) for key in parameters)
    for parameter in parameters.values():
        assert parameter.kind != parameter.VAR_KEYWORD
        assert parameter.annotation not in (parameter.empty, "Any")


@pytest.mark.slow
def test_mypy_rejects_a_misspelt_option_and_a_wrong_type():
    lines = [
        "import interp",
        "run = interp.load('run42')",
        "interp.patch(run, layer=[0, 1], head='1.0', pairs=run.pairs()).table",
        "interp.ablate({0: run.model(0)}, data='mine.csv', mode='mean')",
        "interp.patch(run, layr=1)",
        "interp.ablate(run, mode='median')",
    ]
    script = Path("script.py").resolve()
    script.write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", script]
    said = subprocess.run(command, capture_output=True, text=True, cwd=REPOSITORY).stdout
    errors = [line.split(":")[1] for line in said.splitlines() if ": error:" in line]
    assert errors == ["5", "6"] and '"layr"' in said, said


@pytest.mark.parametrize("name", ANALYSES)
def test_a_probe_is_exported_and_gives_its_functions_name(name):
    probe = ANALYSES[name].options
    assert (getattr(interp, probe.__name__, None) is probe) == issubclass(probe, interp.Probe)
    assert getattr(probe, "name", name) == name


@pytest.mark.parametrize("name", ANALYSES)
def test_every_column_is_defined_on_its_row_type(name):
    kinds = row_classes(ANALYSES[name].rows or row_type_of(ANALYSES[name].options))
    columns = [item for kind in kinds for item in declared_columns(kind).items()]
    assert [key for key, column in columns if not column.meaning] == []
    assert any(column.main for _, column in columns)


def test_help_imports_neither_torch_nor_the_table_drawing():
    code = (
        "import sys; from interp.cli.main import run; run(['--help']); run(['patch', '--help']); "
        "sys.exit(bool({'torch', 'numpy', 'rich.table'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0
