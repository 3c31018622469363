"""Every command's figures on run42 and the stored runs stay as they were recorded.

Where a figure is corrected on purpose, `python tests/test_figures.py` records them anew.
"""

import contextlib
import io
import json
import shlex
from pathlib import Path

import pytest
from printed import check_printed

from interp.cli.main import run

STORED = Path(__file__).parent / "stored"
RECORDED = STORED / "figures.json"
PLACES = {"run42": STORED.parent.parent / "checkpoints" / "run42"}
PLACES |= {name: STORED / "format-1" / name for name in ("shortcut", "group", "boolean", "study")}

ON_EVERY_RUN = [
    "ablate --metric loss", "ablate --mode mean --head 0",
    "ablate --mode zero --fold --metric loss", "patch", "patch --site v --head 0",
    "patch --site mlp_out --by-position", "heads", "fingerprint --head 0.0", "path-patch",
    "attribute", "logit-lens", "decode --feature label --examples 128",
    "sharpness --examples 16 --draws 4", "grok", "milestones", "roles",
]  # fmt: skip
LINES = [f"{line} --ckpt {{{name}}}" for name in PLACES for line in ON_EVERY_RUN] + [
    "ablate --ckpt {run42}@256 --metric accuracy --split iid",
    "ablate --ckpt {run42} --metric kl --split iid",
    "patch --ckpt {run42}@256,last --pairs all --site k",
    "patch --ckpt {run42} --site q --layer 1",
    "patch --ckpt {run42} --site resid_post --by-position",
    "patch --ckpt {run42} --site attn_out",
    "fingerprint --ckpt {run42} --basis weights --head 1.0",
    "path-patch --ckpt {run42} --receiver 1.0,mlp0",
    "circuit --ckpt {run42} --examples 64 --controls 2",
    "circuit --ckpt {run42} --examples 64 --controls 2 --search gradients",
    "conflict --ckpt {run42}@saturation",
    "diff {run42}@256 {run42} --split iid",
    "diff {run42}@256 {run42} --no-swap",
    "bound --ckpt {shortcut} --draws 8",
    "bound --ckpt {boolean} --draws 8",
    *(
        f"spectrum --ckpt {{group}} --view {view}"
        for view in ("irreps", "progress", "knockout", "neurons")
    ),
    *(f"spectrum --ckpt {{boolean}} --view {view}" for view in ("terms", "degrees", "mechanism")),
    "roles --ckpt {run42}@256,last",
    "subspace --ckpt {run42}@256 --feature shortcut --at resid2@-1 --dims 1 "
    "--examples 256 --iterations 20",
    "llc --ckpt {shortcut} --chains 3 --burn-in 10 --draws 20",
    "evolution --ckpt {run42}@640,1056,2000 --examples 64",
    "evolution --ckpt {run42}@640,1056,2000 --examples 64 --edges",
    *(
        f"align {{run42}}@256 {{run42}}@1056 {{run42}} --examples 64 --view {view}"
        for view in ("heads", "kinds", "consensus", "transfer", "layers")
    ),
    *(f"align {{study}} --examples 32 --view {view}" for view in ("heads", "kinds", "cells")),
    "faithfulness --ckpt {run42} --examples 64",
    "algorithms --ckpt {run42}@256,896",
    "summarise {study}",
    "summarise {study} --compare",
]


def columns(line):
    """None, if the command is refused."""
    arguments = shlex.split(line.format(**{k: shlex.quote(str(p)) for k, p in PLACES.items()}))
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if run([*arguments, "--json"]):
            return None
    rows = json.loads(printed.getvalue())["rows"]
    return {key: [row[key] for row in rows] for key in rows[0]}


def near(value):
    if isinstance(value, list):
        return [near(inner) for inner in value]
    return pytest.approx(value, rel=1e-3, abs=1e-4) if isinstance(value, float) else value


@pytest.mark.slow
@pytest.mark.parametrize("line", LINES)
def test_a_commands_figures_are_those_recorded_and_its_table_explains_them(line, shown_results):
    then, now = json.loads(RECORDED.read_text())[line], columns(line)
    assert (then is None) == (now is None)
    for key, values in (then or {}).items():
        assert now[key] == near(values), key
    for result in shown_results:
        check_printed(result)


if __name__ == "__main__":
    shortened = json.loads(
        json.dumps({line: columns(line) for line in LINES}),
        parse_float=lambda text: float(f"{float(text):.5g}"),
    )
    entries = (f"{json.dumps(line)}: {json.dumps(found)}" for line, found in shortened.items())
    RECORDED.write_text("{\n" + ",\n".join(entries) + "\n}\n")
