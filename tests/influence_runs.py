"""Small runs and checks that the tests of `interp influence` share."""

import pytest
from planted import TINY

import interp
from interp.training.cpu_engine import why_unsupported

SMALL = TINY | {"task.examples": 24, "train.batch": 8, "train.eval_every": 4}


def trained(name="p", task="max-parity", steps=12, **more):
    return interp.train(name, task, SMALL | more, steps=steps, seed=1)


def assert_adds_up(result, within=0.02):
    parts = result.method["parts"]
    assert abs(parts["left_over"]) < within * abs(result.method["change"])
    assert sum(parts.values()) == pytest.approx(result.method["change"])


@pytest.fixture(autouse=True)
def without_compiling(monkeypatch):
    """Compile no kernel for an odd shape. The planted tasks have the default one, and use it."""

    def only_the_default(spec, batches):
        return why_unsupported(spec, batches) if spec.d_model == 64 else "this shape"

    monkeypatch.setattr("interp.studies.influence.targets.why_unsupported", only_the_default)
