"""Lists of names in a sentence."""

from collections.abc import Sequence


def format_list(names: Sequence[str], max_count: int = 6) -> str:
    """Join `names` as in "a, b and c", or as in "a, b and 7 more" if there are more than `max_count`."""
    if len(names) > max_count:
        names = [*names[: max_count - 1], f"{len(names) - max_count + 1:,} more"]
    return " and ".join([", ".join(names[:-1]), names[-1]] if len(names) > 1 else names)
