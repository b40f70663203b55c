import math
from pathlib import Path

from cipbench.results.comparison import Comparison, compare_records
from cipbench.store.records import require_records
from cipbench.support.defaults import EFFECT, SCORE_EFFECT
from cipbench.support.errors import InputError


def compare(
    old: str | Path,
    new: str | Path,
    *,
    effect: float = EFFECT,
    score_effect: float = SCORE_EFFECT,
    times: bool = True,
) -> Comparison:
    """Judge the newest rows of `new` against those of `old`. Each is a store or a file of records.

    `effect` is the smallest change that matters in std error, spread/skill and cost, and
    `score_effect` the same in the CRPS, both as shares.
    """
    if not all(0 < value < math.inf for value in (effect, score_effect)):
        raise InputError("A smallest effect is a positive share, such as 0.15.")
    records = require_records(Path(old)), require_records(Path(new))
    return compare_records(*records, effect, score_effect, times)
