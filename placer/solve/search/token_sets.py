"""Which tokens use each set of regions, or meet at each set of nodes, under changes of holders and leaders."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Bools, Ints
from ...core.compiled import step
from .changes import Changes, forget, no_changes, note
from .terms import Terms

KEPT, TRIAL = 0, 1
_NONE, _SEVERAL = -1, -2


class TokenSets(NamedTuple):
    """The tokens of each set in `Terms`, as bits."""

    tokens: Ints  # [2, sets, words]: as last kept, and on trial, which is valid in the changed sets
    changes: Changes
    holders: Ints  # [sender sets, experts], how many of the set's regions hold the expert
    twice: Ints  # [sender sets, words], the kept tokens that would stay if any one expert left
    lost: Ints  # [sets], the expert that a changed set has lost, or _NONE or _SEVERAL
    used: Bools  # [2, sets], like `tokens`: whether there are any


def empty_token_sets(terms: Terms, num_experts: int, num_words: int) -> TokenSets:
    num_sets = len(terms.first_term) - 1
    holders = np.zeros((terms.num_sender_sets, num_experts), np.int16)
    twice = np.zeros((terms.num_sender_sets, num_words), np.uint8)
    tokens, used = np.zeros((2, num_sets, num_words), np.uint8), np.zeros((2, num_sets), bool)
    return TokenSets(tokens, no_changes(num_sets), holders, twice, np.zeros(num_sets, np.int32), used)


@step
def _open(sets: TokenSets, which: int) -> None:
    """Let a move change a set. Until `complete`, its tokens on trial are only those that it gains or flips."""
    trial = sets.tokens[TRIAL, which]
    if note(sets.changes, which):
        sets.lost[which] = _NONE
        for word in range(len(trial)):
            trial[word] = 0


@step
def change_holder(sets: TokenSets, terms: Terms, region: int, expert: int, chose: Ints, sign: int) -> None:
    """Let a region start (`sign` 1) or stop (-1) holding an expert. A move's starts must come before its stops."""
    for membership in range(terms.first_membership[region], terms.first_membership[region + 1]):
        which = terms.member_of[membership]
        sets.holders[which, expert] += sign
        if sets.holders[which, expert] == (sign > 0):
            _open(sets, which)
            trial, tokens = sets.tokens[TRIAL, which], chose[expert]
            if sign < 0:
                sets.lost[which] = expert if sets.lost[which] == _NONE else _SEVERAL
            for word in range(len(trial) if sign > 0 else 0):
                trial[word] |= tokens[word]


@step
def undo_holder(sets: TokenSets, terms: Terms, region: int, expert: int, sign: int) -> None:
    for membership in range(terms.first_membership[region], terms.first_membership[region + 1]):
        sets.holders[terms.member_of[membership], expert] -= sign


@step
def flip_meeting(sets: TokenSets, terms: Terms, member: int, tokens: Ints) -> None:
    """Let `tokens` [words] start or stop meeting at a node. `member` is the region count plus the node."""
    for membership in range(terms.first_membership[member], terms.first_membership[member + 1]):
        _open(sets, terms.member_of[membership])
        trial = sets.tokens[TRIAL, terms.member_of[membership]]
        for word in range(len(trial)):
            trial[word] ^= tokens[word]


@step
def complete(sets: TokenSets, which: int, chose: Ints) -> None:
    """Work out all of a changed set's tokens on trial. `chose` is [experts, words]."""
    kept, trial, lost = sets.tokens[KEPT, which], sets.tokens[TRIAL, which], sets.lost[which]
    if which >= len(sets.holders):
        for word in range(len(trial)):
            trial[word] ^= kept[word]
    elif lost == _NONE:
        for word in range(len(trial)):
            trial[word] |= kept[word]
    elif lost == _SEVERAL:
        for expert in range(len(chose)):
            tokens = chose[expert]
            for word in range(len(trial) if sets.holders[which, expert] else 0):
                trial[word] |= tokens[word]
    else:
        tokens, twice = chose[lost], sets.twice[which]
        for word in range(len(trial)):
            trial[word] |= twice[word] | (kept[word] & ~tokens[word])
    largest = np.uint8(0)
    for word in range(len(trial)):
        largest = max(largest, trial[word])
    sets.used[TRIAL, which] = largest > 0


@step
def keep_sets(sets: TokenSets, chose: Ints) -> None:
    for index in range(sets.changes.size[0]):
        which = sets.changes.items[index]
        kept, trial = sets.tokens[KEPT, which], sets.tokens[TRIAL, which]
        sets.used[KEPT, which] = sets.used[TRIAL, which]
        if which >= len(sets.holders):
            for word in range(len(kept)):
                kept[word] = trial[word]
            continue
        twice = sets.twice[which]
        for word in range(len(kept)):
            kept[word] = twice[word] = 0
        for expert in range(len(chose)):
            tokens = chose[expert]
            for word in range(len(kept) if sets.holders[which, expert] else 0):
                twice[word] |= kept[word] & tokens[word]
                kept[word] |= tokens[word]
    forget(sets.changes)
