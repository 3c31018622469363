"""A run's section on how its circuits changed, and a study's on whether its seeds agree."""

import pytest
import torch
from planted import TINY, gate, gate_pairs, study_of, tabulated

import interp
from interp.reports import circuits
from interp.reports.alignment import alignment
from interp.reports.data import ReportData
from interp.reports.page import Chapter


def contents(chapter):
    """Of its last section: the words, and the number of figures."""
    blocks = chapter.sections[-1].blocks
    words = " ".join(block["words"] for block in blocks if block["kind"] == "text")
    return words, sum(block["kind"] == "figure" for block in blocks)


@pytest.mark.slow
def test_a_runs_section_dates_a_hand_over():
    models = {step: gate("or") for step in (0, 10)}
    for head, model in enumerate(models.values()):
        model.weights["blocks.0.attn.W_O"][1 - head] = 0
    chapter = Chapter("planted", "")
    report = ReportData(interp.InMemory(models), [0, 10], 12, chapter, pairs=gate_pairs(64))
    circuits.circuits(report)
    circuits.evolution(report)
    words, figures = contents(chapter)
    assert "0.0's job moved to head 0.1 between steps 0 and 10" in words and figures == 2


@pytest.mark.slow
def test_a_studys_section_finds_no_kinds_among_untrained_seeds():
    chapter = Chapter("study", "")
    alignment(chapter, {"cell": list(study_of(TINY | {"train.steps": 1}, workers=1))}, None)
    words, figures = contents(chapter)
    assert "no more alike than untrained models" in words and figures == 1


def test_a_studys_section_says_how_many_seeds_have_no_key_irreps():
    def waves(answers):
        return 30 * torch.cos(2 * torch.pi * (answers[:, None] - torch.arange(13)) / 13)

    task, chapter = {"task.name": "group", "task.group": "Z13"}, Chapter("study", "")
    runs = [tabulated(task, waves), tabulated(task, lambda x: -waves(x), name="wrong")]
    alignment(chapter, {"cell": runs}, None)
    assert "1 of 2 runs have no key irreps" in contents(chapter)[0]
