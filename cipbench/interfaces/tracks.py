"""Tracks say what a method was told. They follow from what it took from its view."""

from collections.abc import Mapping

TRACKS = {
    "pairs": "told only the pairs and the noise",
    "physics": "also the forward map or the likelihood",
    "known-prior": "also the true prior",
    "control": "made from the reference, or blind to y",
}
TOLD_PRIOR, TOLD_REFERENCE = "told_prior", "told_reference"  # counts that the view keeps


def track_of(counts: Mapping[str, int], blind: bool) -> str:
    """From a meter's counts over fitting and sampling, and whether the draws ignore y."""
    if blind or counts.get(TOLD_REFERENCE):
        return "control"
    if counts.get(TOLD_PRIOR):
        return "known-prior"
    return "physics" if counts.get("forward_solves") else "pairs"
