import pytest
import torch

from interp.tasks import scoring
from interp.tasks.data import Batch


def test_the_suite_checks_shapes(run42):
    with pytest.raises(TypeError, match="Type-check error"):
        scoring.loss(torch.zeros(3), run42.data("iid"))
    with pytest.raises(TypeError, match="Type-check error"):
        Batch(*[torch.zeros(3, 1, dtype=torch.long)] * 3, weights=torch.ones(3, 1))
