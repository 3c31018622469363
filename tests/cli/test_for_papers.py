"""LaTeX tables, the origin that saved figures carry, and the citation."""

import getpass
import json
import re
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest
import typer
import yaml
from PIL import Image
from planted import REPOSITORY

import interp
from interp.analysis.calls import command_text
from interp.cli.main import app
from interp.text.column import Column
from interp.text.latex import escaped


def body(latex):
    return re.findall(r"^(.*) \\\\$", latex, re.MULTILINE)


def test_every_command_that_saves_csv_saves_latex():
    commands = typer.main.get_command(app).commands.values()
    options = [{option.name for option in command.params} for command in commands]
    assert all(("csv" in own) == ("latex" in own) for own in options)
    assert sum("latex" in own for own in options) > 25


def test_latex_has_the_printed_table_with_its_intervals_and_definitions(cli, run42):
    printed = cli(f"patch --ckpt {run42.path} --at 1.0 --latex table.tex").out
    latex = Path("table.tex").read_text()
    rows = [line.replace(" & ", " ").split() for line in body(latex)[1:]]
    assert rows == [line.split() for line in printed.split("\n\n")[1].splitlines()[2:4]]
    assert "gap: 15.66 [15.63, 15.70]" in latex and r"\textit{effect}: the share" in latex
    assert "% made_by: interp patch --ckpt run42 --at 1.0 --latex table.tex\n" in latex
    cli(f"patch --ckpt {run42.path} --csv same --latex same").refuses("Two outputs")


def test_latex_keeps_chosen_columns_and_continues_a_long_table():
    rows = [{"unit": i, "size": -i / 100, "low": -1.0, "high": None, "rest": i} for i in range(70)]
    result = interp.Result.of({}, rows, columns={"size": Column(main=True)})
    latex = result.to_latex("all.tex", columns=["unit", "size"], all_rows=True)
    assert latex == Path("all.tex").read_text() and "rest" not in latex
    assert r"69 & $-$0.690 & [$-$1.000, $\infty$]" in body(latex)
    assert latex.count(r"\begin{table}") == 2 and len(body(latex)) == 70 + 2
    assert "the 40 main rows of 70." in result.to_latex()
    with pytest.raises(interp.UsageError, match="Did you mean size"):
        result.to_latex(columns=["sise"])


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("a_b & 5% #1 $x {y}", r"a\_b \& 5\% \#1 \$x \{y\}"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("<|eos|>", r"\textless{}\textbar{}eos\textbar{}\textgreater{}"),
        ("--all", "-{}-all"),
        ("Ġcafé ρ", r"\.{G}caf\'{e} $\rho$"),
        ("日\n", r"\texttt{U+65E5}\textbackslash{}n"),
    ],
)
def test_text_is_escaped(text, written):
    assert escaped(text) == written


def test_a_users_tokens_are_escaped_in_cells_titles_and_notes():
    rows = [{"50%": token, "n": 0.5 * i} for i, token in enumerate(["[CLS]", " the", "a&b"])]
    latex = interp.Result.of({}, rows, notes=["Mind the $."]).to_latex()
    cells = [line.split(" & ")[0] for line in body(latex)]
    assert cells == [r"50\%", "{}[CLS]", r"\textvisiblespace{}the", r"a\&b"]
    assert r"Mind the \$." in latex


def origin_in(path):
    if path.endswith(".png"):
        with Image.open(path) as image:
            return json.loads(image.info["Description"])
    if path.endswith(".svg"):
        return json.loads(ElementTree.parse(path).find(".//{*}description").text)
    written = re.search(rb"/Subject \((\{.*?\})\)", Path(path).read_bytes(), re.DOTALL)[1]
    return json.loads(re.sub(rb"\\(.)", rb"\1", written))


@pytest.mark.parametrize(
    "kind", ["svg", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("png", "pdf"))]
)
def test_a_figure_saved_from_python_carries_its_call_and_digests(run42, kind):
    result = interp.logit_lens(run42.path, split="iid", progress=print)
    figure = result.plot(f"ours.{kind}")
    figure.savefig(f"theirs.{kind}")
    origin = origin_in(f"ours.{kind}")
    assert origin == origin_in(f"theirs.{kind}") == result.origin
    assert origin["made_by"] == "interp.logit_lens('run42', split='iid')"
    assert origin["weights_digest"] == run42.digest() and origin["dataset_digest"]
    assert str(REPOSITORY).encode() not in Path(f"ours.{kind}").read_bytes()


def test_a_figure_saved_by_a_command_carries_that_command(cli, run42, tmp_path):
    cli(f"grok {run42.path} --plot {tmp_path}/curves.svg")
    origin = origin_in("curves.svg")
    assert origin["made_by"] == "interp grok run42 --plot curves.svg" and origin["curves_digest"]


def test_a_recorded_command_shows_no_home_folder_user_or_cluster(monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: Path("/home/Ada King"))
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    given = [
        "/home/Ada King/runs/a@256", "/home/Ada King/", "--root=/scratch/ada", "../ada/own.py:Task",
        "task.file=/home/Ada King/x.csv", "--cluster", "tcp://127.0.0.1:1", "study/seed=3",
    ]  # fmt: skip
    assert command_text(given) == (
        "interp a@256 '~' --root=USER ../USER/own.py:Task task.file=x.csv study/seed=3"
    )


def test_the_citation_names_this_version_and_no_person():
    citation = yaml.safe_load((REPOSITORY / "CITATION.cff").read_text())
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert (citation["version"], citation["license"]) == (project["version"], project["license"])
    assert {"cff-version", "message", "title"} < set(citation)
    assert [set(author) for author in citation["authors"]] == [{"name"}]
