"""Sizes past which a request is refused before anything is allocated."""

from interp.errors import UsageError

PARAMETERS = 500_000_000
LAYERS = 96
CONTEXT = 4096
EXAMPLES = 2_000_000
DATA_NUMBERS = 200_000_000
ACTIVATIONS_PER_BATCH = 1_000_000_000
GROUP_ORDER = 720
STUDY_RUNS = 20_000
TEXT_BYTES = 256 * 2**20
CHECKPOINT_BYTES = 8 * 2**30


def check(what: str, size: float, limit: int) -> None:
    if size > limit:
        shown = f"{size:,.0f}" if size < 10**18 else "over 10^18"
        raise UsageError(f"{what} is {shown}; the limit is {limit:,}. Use a smaller one.")
