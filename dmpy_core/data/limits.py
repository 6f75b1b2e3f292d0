"""Sizes beyond which data are refused. 2,000 subjects with 1,000 trials each are within them."""

from dmpy_core.errors import DataError

MAX_FILES = 100_000
MAX_FILE_BYTES = 500_000_000
MAX_ROWS = 5_000_000
MAX_COLUMNS = 5_000


def refuse_beyond(limit: int, count: int, things: str, where: str) -> None:
    """Raise `DataError` if `count` is above `limit`."""
    if count > limit:
        raise DataError(
            f"{where} has {count:,} {things}, and the limit is {limit:,}. Check that `data.path` "
            "names only trial-by-trial behaviour, and remove what the models do not need."
        )
