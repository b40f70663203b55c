"""Pairs each new row with the old row that it is to be judged against."""

from collections.abc import Iterator

from cipbench.results.identity import Attempts, all_settings


def matched(
    old: list[Attempts], new: list[Attempts]
) -> Iterator[tuple[Attempts | None, Attempts | None]]:
    """For the rows of one label on one set of cases. A row with no partner is paired with None.

    Rows with the same options go together. A new row with other options takes the nearest old row
    that has not been run again since, as when a default was changed.
    """
    pairs = [(before, after) for before in old for after in new]
    pairs.sort(key=lambda pair: (_differences(*pair), pair[0].identity != pair[1].identity))
    partners: dict[int, Attempts] = {}
    for before, after in pairs:
        if not _differences(before, after):
            partners.setdefault(id(after), before)
    newest = max((row.records[-1] for row in new), key=lambda r: r["created"], default=None)
    settled = {
        id(before)
        for before, after in pairs
        if partners.get(id(after)) is before
        and after.records[-1]["created"] != before.records[-1]["created"]
        and newest is not None
        and after.records[-1]["source"] == newest["source"]
    }
    for before, after in pairs:
        if id(after) not in partners and id(before) not in settled:
            partners[id(after)] = before
            settled.add(id(before))
    yield from ((partners.get(id(after)), after) for after in new)
    taken = {id(before) for before in partners.values()}
    taken |= {id(before) for before, after in pairs if not _differences(before, after)}
    yield from ((before, None) for before in old if id(before) not in taken)


def _differences(a: Attempts, b: Attempts) -> int:
    one, other = all_settings(a.records[-1]), all_settings(b.records[-1])
    return sum(one[key] != other[key] for key in one.keys() & other.keys())
