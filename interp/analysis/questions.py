"""The questions under which `interp --help` and the manual list the commands."""

from enum import StrEnum


class Question(StrEnum):
    """What a user may want to know. The help lists the questions in this order."""

    START = "How do I start?"
    MODELS = "How do I get a model?"
    HEADS = "Which heads matter?"
    CIRCUITS = "How do they connect?"
    REPRESENTATIONS = "What does the model represent?"
    TRAINING = "What changed in training, and when?"
    MINIMUM = "What kind of minimum is it?"
    SEEDS = "Does it hold over seeds?"
    CAUSES = "Why did training go that way?"
    OWN = "And a measurement of my own?"
