"""Link loads of a fixed number of batches, brought up to date with the sets of tokens that a move has changed."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.compiled import step
from .bit_counts import BATCHES, MOST_BYTES, add_differing
from .peak import Peak, empty_peak, open_row
from .terms import Terms
from .token_sets import KEPT, TRIAL, TokenSets, complete


class Links(NamedTuple):
    peak: Peak  # Of messages, [links, batches].
    flipped: Ints  # [MOST_BYTES], scratch space
    counts: Floats  # [2, BATCHES], scratch space


def empty_links(terms: Terms, num_batches: int, sharpness: float) -> Links:
    peak = empty_peak(terms.num_links + 1, num_batches, sharpness)
    # Expected loads can be fractions, but the busiest link carries a whole message. A spare row stands for it.
    peak.loads[-1] = len(terms.other_set) == 0
    return Links(peak, np.zeros(MOST_BYTES, np.uint8), np.zeros((2, BATCHES), np.float32))


@step
def _recount_part(sets: TokenSets, terms: Terms, links: Links, which: int, page: int, first: int, last: int) -> None:
    old, new = sets.tokens[KEPT, which, first:last], sets.tokens[TRIAL, which, first:last]
    flipped, any_flipped = links.flipped[: last - first], np.uint8(0)
    for word in range(len(new)):
        flipped[word] = new[word] ^ old[word]
        any_flipped = max(any_flipped, flipped[word])
    if not any_flipped:
        return
    # One count for each term suffices: the flipped tokens on which `old` and the other set differ are those that
    # the term gains, and those that left this set but are no loss to the term.
    departed, gained, at_home = links.counts[0], links.counts[1], len(terms.other_set) == 0
    for batch in range(BATCHES):
        departed[batch] = gained[batch] = 0
    add_differing(departed, departed, flipped, new, flipped, 1.0)
    if at_home:
        add_differing(gained, departed, flipped, old, flipped, 1.0)
    for term in range(terms.first_term[which], terms.first_term[which + 1]):
        other = which if at_home else terms.other_set[term]
        # The sender sets' changes have been counted before the meeting sets'.
        state = TRIAL if other < which and sets.changes.changed[other] else KEPT
        if not (at_home or sets.used[state, other]):
            continue
        open_row(links.peak, terms.link[term])
        loads, weight = links.peak.trial[terms.link[term], page * BATCHES : (page + 1) * BATCHES], terms.weight[term]
        if at_home:
            for batch in range(len(loads)):
                loads[batch] += weight * gained[batch]
        else:
            add_differing(loads, departed, flipped, old, sets.tokens[state, other, first:last], weight)


@step
def recount(sets: TokenSets, terms: Terms, links: Links, chose: Ints) -> None:
    """Put the loads on trial that the changed sets give. Those hold pages of batches one after another."""
    num_pages = len(links.peak.origin) // BATCHES
    size = chose.shape[1] // num_pages
    for index in range(sets.changes.size[0]):
        which = sets.changes.items[index]
        complete(sets, which, chose)
        for page in range(num_pages):
            for first in range(page * size, (page + 1) * size, MOST_BYTES):
                _recount_part(sets, terms, links, which, page, first, min(first + MOST_BYTES, (page + 1) * size))
