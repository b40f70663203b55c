from collections.abc import Callable

import numpy as np

from cipbench.support.errors import RunError

BATCH, MAX_BATCHES = 20_000, 500


def until_enough(propose: Callable[[int], np.ndarray], draws: int) -> np.ndarray:
    """Gather `draws` rows from a rejection sampler, which returns those of a batch that it kept."""
    kept, count = [], 0
    for batch in range(MAX_BATCHES):
        kept.append(propose(min(2 * draws << batch, BATCH)))
        count += len(kept[-1])
        if count >= draws:
            return np.concatenate(kept)[:draws]
        if count == 0 and batch >= 50:
            break
    raise RunError("The prior can hardly have given this measurement.")
