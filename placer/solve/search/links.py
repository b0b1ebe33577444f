"""Link loads of a fixed number of batches, kept up to date as holders and leaders change."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numba.extending import intrinsic

from ...core.arrays import Ints
from ...core.compiled import int32, step, uint64
from .changes import Changes, forget, no_changes, note
from .lanes import Terms
from .peak import Peak, open_row

# Token sets are arrays of words: word `w * BATCHES + b` has a bit for tokens 32w to 32w + 31 of
# batch b. A fixed count lets the compiler unroll the loops over batches.
BATCHES = 64


class TokenSets(NamedTuple):
    """For each set in `Terms`, the tokens that use one of its regions or meet at one of its nodes."""

    current: Ints  # [sets, words]
    counted: Ints  # [sets, words], what the link loads reflect
    changes: Changes
    holders: Ints  # [sender sets, experts], how many of the set's regions hold the expert
    # [sender sets, binary digits, words]: how many of each token's experts the set holds.
    tally: Ints
    carry: Ints  # [words], scratch space


def empty_token_sets(terms: Terms, num_experts: int, top_k: int, num_words: int) -> TokenSets:
    num_sets = len(terms.first_term) - 1
    current, counted = np.zeros((2, num_sets, num_words), np.uint32)
    holders = np.zeros((terms.num_sender_sets, num_experts), np.int16)
    tally = np.zeros((terms.num_sender_sets, top_k.bit_length(), num_words), np.uint32)
    return TokenSets(current, counted, no_changes(num_sets), holders, tally, np.zeros(num_words, np.uint32))


def _emit_count_common(context: Any, left: Any, right: Any) -> Any:
    """The number of bits that two words share, by the processor's own instruction."""

    def generate(context: Any, builder: Any, signature: Any, words: Any) -> Any:
        return builder.ctpop(builder.and_(*words))

    return left(left, right), generate


_count_common = cast(Callable[[Any, Any], int], intrinsic(_emit_count_common))


@step
def change_holder(sets: TokenSets, terms: Terms, region: int, expert: int, tokens: Ints, sign: int) -> None:
    """Let a region start (`sign` 1) or stop (-1) holding an expert, which `tokens` [words] chose."""
    borrow = np.uint32(0 if sign > 0 else 0xFFFFFFFF)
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
def recount(sets: TokenSets, terms: Terms, links: Peak) -> None:
    """Bring the trial link loads up to date with the changed sets."""
    for index in range(sets.changes.size[0]):
        which = sets.changes.items[index]
        new, old = sets.current[which], sets.counted[which]
        difference = np.uint32(0)
        for word in range(len(new)):
            difference |= new[word] ^ old[word]
        if difference == 0:
            continue
        for term in range(terms.first_term[which], terms.first_term[which + 1]):
            open_row(links, terms.link[term])
            loads, weight = links.trial[terms.link[term]], terms.weight[term]
            other = sets.counted[terms.other_set[term]]
            for page in range(len(new) // BATCHES):
                for batch in range(BATCHES):
                    word = uint64(page * BATCHES + batch)
                    gained = int32(_count_common(new[word], other[word]))
                    lost = int32(_count_common(old[word], other[word]))
                    loads[batch] += weight * np.float32(int32(gained - lost))
        _catch_up(sets, which)


@step
def settle(sets: TokenSets) -> None:
    """End a move, whether it was kept or has been undone."""
    for index in range(sets.changes.size[0]):
        _catch_up(sets, sets.changes.items[index])
    forget(sets.changes)
