"""Link loads of a fixed number of batches, kept up to date as holders and leaders change."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.compiled import step
from .bit_counts import BATCHES, MOST_BYTES, add_differing
from .changes import Changes, forget, no_changes, note
from .lanes import Terms
from .peak import Peak, open_row


class TokenSets(NamedTuple):
    """For each set in `Terms`, the tokens that use one of its regions or meet at one of its nodes."""

    current: Ints  # [sets, words]
    counted: Ints  # [sets, words], what the link loads reflect
    changes: Changes
    holders: Ints  # [sender sets, experts], how many of the set's regions hold the expert
    # [sender sets, binary digits, words]: how many of each token's experts the set holds.
    tally: Ints
    carry: Ints  # [words], scratch space
    departed: Floats  # [BATCHES], scratch space


def empty_token_sets(terms: Terms, num_experts: int, top_k: int, num_words: int) -> TokenSets:
    num_sets = len(terms.first_term) - 1
    current, counted = np.zeros((2, num_sets, num_words), np.uint8)
    holders = np.zeros((terms.num_sender_sets, num_experts), np.int16)
    tally = np.zeros((terms.num_sender_sets, top_k.bit_length(), num_words), np.uint8)
    carry, departed = np.zeros(num_words, np.uint8), np.zeros(BATCHES, np.float32)
    return TokenSets(current, counted, no_changes(num_sets), holders, tally, carry, departed)


@step
def change_holder(sets: TokenSets, terms: Terms, region: int, expert: int, tokens: Ints, sign: int) -> None:
    """Let a region start (`sign` 1) or stop (-1) holding an expert, which `tokens` [words] chose."""
    borrow = np.uint8(0 if sign > 0 else 0xFF)
    carry = sets.carry
    for membership in range(terms.first_membership[region], terms.first_membership[region + 1]):
        which = terms.member_of[membership]
        sets.holders[which, expert] += sign
        if sets.holders[which, expert] != (sign > 0):
            continue
        note(sets.changes, which)
        current = sets.current[which]
        for word in range(len(tokens)):
            carry[word], current[word] = tokens[word], 0
        for place in range(sets.tally.shape[1]):
            digits = sets.tally[which, place]
            for word in range(len(tokens)):
                digit, carried = digits[word], carry[word]
                digits[word] = digit ^ carried
                carry[word] = (digit ^ borrow) & carried
                current[word] |= digit ^ carried


@step
def flip_meeting(sets: TokenSets, terms: Terms, member: int, tokens: Ints) -> None:
    """Let `tokens` [words] start or stop meeting at a node. `member` is the region count plus the node."""
    for membership in range(terms.first_membership[member], terms.first_membership[member + 1]):
        which = terms.member_of[membership]
        note(sets.changes, which)
        current = sets.current[which]
        for word in range(len(tokens)):
            current[word] ^= tokens[word]


@step
def _catch_up(sets: TokenSets, which: int) -> None:
    current, counted = sets.current[which], sets.counted[which]
    for word in range(len(current)):
        counted[word] = current[word]


@step
def _recount_part(sets: TokenSets, terms: Terms, links: Peak, which: int, page: int, first: int, last: int) -> None:
    new, old, flipped = sets.current[which, first:last], sets.counted[which, first:last], sets.carry[first:last]
    any_flipped = np.uint8(0)
    for word in range(len(new)):
        flipped[word] = new[word] ^ old[word]
        any_flipped = max(any_flipped, flipped[word])
    if not any_flipped:
        return
    # One count for each term suffices: the flipped tokens on which `old` and the other set differ are those that
    # the term gains, and those that left this set but are no loss to the term.
    departed = sets.departed
    for batch in range(BATCHES):
        departed[batch] = 0
    add_differing(departed, departed, flipped, new, flipped, 1.0)
    for term in range(terms.first_term[which], terms.first_term[which + 1]):
        open_row(links, terms.link[term])
        other = sets.counted[terms.other_set[term], first:last]
        loads = links.trial[terms.link[term], page * BATCHES : (page + 1) * BATCHES]
        add_differing(loads, departed, flipped, old, other, terms.weight[term])


@step
def recount(sets: TokenSets, terms: Terms, links: Peak) -> None:
    """Bring the trial link loads up to date with the changed sets, which hold pages of batches one after another."""
    num_pages = len(links.unit) // BATCHES
    size = len(sets.carry) // num_pages
    for index in range(sets.changes.size[0]):
        which = sets.changes.items[index]
        for page in range(num_pages):
            for first in range(page * size, (page + 1) * size, MOST_BYTES):
                _recount_part(sets, terms, links, which, page, first, min(first + MOST_BYTES, (page + 1) * size))
        _catch_up(sets, which)


@step
def settle(sets: TokenSets) -> None:
    """End a move, whether it was kept or has been undone."""
    for index in range(sets.changes.size[0]):
        _catch_up(sets, sets.changes.items[index])
    forget(sets.changes)
