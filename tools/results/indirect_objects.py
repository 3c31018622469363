"""Print indirect-object pairs of our own, whose corrupt side repeats the other name.

python tools/results/indirect_objects.py COUNT SEED > pairs.csv
"""

from __future__ import annotations

import csv
import random
import sys

START = "<|endoftext|>"
"""GPT-2 saw this token before each document, and its tokenizer doesn't add it."""
STORIES = (
    "When {} and {} left the {place}, {} handed a {thing} to",
    "After {} and {} got to the {place}, {} gave a {thing} to",
    "While {} and {} waited at the {place}, {} passed a {thing} to",
    "Then {} and {} went to the {place}, and {} gave a {thing} to",
)
NAMES = (
    "Anna", "Paul", "Laura", "Mark", "Kate", "Tom", "Sarah", "David", "Emma", "James", "Alice",
    "Peter", "Rachel", "Daniel", "Lisa", "Kevin", "Mary", "John", "Amy", "Brian",
)  # fmt: skip
PLACES = ("library", "market", "station", "school", "garden", "office", "beach", "hospital")
THINGS = ("book", "ticket", "drink", "key", "ring", "letter", "ball", "map")


def pair(rng: random.Random) -> tuple[str, str, str, str]:
    story, names = rng.choice(STORIES), rng.sample(NAMES, 2)
    words = {"place": rng.choice(PLACES), "thing": rng.choice(THINGS)}
    subject, other = rng.sample(names, 2)
    clean, corrupt = (START + story.format(*names, giver, **words) for giver in (subject, other))
    return clean, corrupt, f" {other}", f" {subject}"


if __name__ == "__main__":
    count, seed = map(int, sys.argv[1:])
    rng = random.Random(seed)
    table = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL, lineterminator="\n")
    table.writerows([("clean", "corrupt", "answer", "wrong"), *(pair(rng) for _ in range(count))])
