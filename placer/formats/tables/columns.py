"""The column names of traces that have a row for each token and layer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ...core.errors import InputError


def _spellings(*nouns: str) -> tuple[str, ...]:
    endings = ("index", "idx", "position", "pos", "number", "num", "", "id")
    return tuple(noun + ending for ending in endings for noun in nouns)


# In order of preference: beside a position, `token` is likely to be text and `token_id` a vocabulary id.
_TOKEN = ("position", "pos", "positionid", *_spellings("token", "tok"))
_LAYER = _spellings("layer")
_SEQUENCE = tuple(
    noun + ending
    for ending in ("id", "index", "idx", "")
    for noun in ("sequence", "seq", "request", "req", "prompt", "sample")
)
_EXPERTS = (
    *("topkids", "expertids", "expertindices", "selectedexperts", "routedexperts", "topkexperts"),
    *("experts", "expertid", "expertidx", "expertindex", "expert", "topkidx", "topkindices"),
)
_COUNT = ("count", "counts", "tokencount", "numtokens", "ntokens", "tokens", "load")
_STEP = _spellings("step", "iteration", "iter")
_NUMBERED_EXPERT = re.compile(r"(experts?|expertids?|expertidx|topkids?|topk|top|e)([0-9]{1,4})(id|expert|expertid)?")


@dataclass(frozen=True)
class Columns:
    """Names as the file spells them. `experts` is one column of lists, or one column for each rank."""

    token: str
    layer: str
    experts: tuple[str, ...]
    sequence: str | None

    @property
    def names(self) -> list[str]:
        return [self.token, self.layer, *self.experts, *([self.sequence] if self.sequence else [])]


def is_header(names: Sequence[str], least: int = 2) -> bool:
    """Whether these are meant as a trace's columns. One may be missing, which `find_columns` reports."""
    return sum(map(bool, (_pick(names, _TOKEN), _pick(names, _LAYER), _expert_columns(names)))) >= least


def find_columns(names: Sequence[str]) -> Columns:
    token, layer, experts = _pick(names, _TOKEN), _pick(names, _LAYER), _expert_columns(names)
    if not (token and layer and experts):
        missing = "token" if not token else "layer" if not layer else "experts (or expert_0, expert_1, ...)"
        raise InputError(f"it has no column named {missing}, but {', '.join(names)[:200]}. Add or rename one")
    columns = Columns(token, layer, experts, _pick(names, _SEQUENCE))
    _require_once(columns, names)
    ranks = [_rank(name) for name in experts]
    if ranks[0] > 1 or ranks != list(range(ranks[0], ranks[0] + len(ranks))):
        raise InputError(f"the expert columns are {', '.join(experts)}. Number them from 0 or 1 without gaps")
    if ranks[0] == 1 and _pick(names, ["expert"]):  # pandas reads two columns of that name as expert and expert.1.
        raise InputError(f"it has the columns expert and {experts[0]}. Name them expert_0, expert_1 and so on")
    return columns


def find_count_columns(names: Sequence[str]) -> Columns | None:
    """Those of a table with a count in each row. The count takes the token's place, and the step the sequence's."""
    count, layer, expert = _pick(names, _COUNT), _pick(names, _LAYER), _pick(names, _EXPERTS)
    if not (count and layer and expert) or _pick(names, _TOKEN):
        return None
    _require_once(columns := Columns(count, layer, (expert,), _pick(names, _STEP)), names)
    return columns


def _require_once(columns: Columns, names: Sequence[str]) -> None:
    keys = [_key(name) for name in names]
    for name in columns.names:
        if keys.count(_key(name)) > 1:
            raise InputError(f"it has two columns named {name.strip()}. Remove or rename one")


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower()


def _pick(names: Sequence[str], spellings: Sequence[str]) -> str | None:
    by_key = {_key(name): name for name in names}
    return next((by_key[spelling] for spelling in spellings if spelling in by_key), None)


def _rank(name: str) -> int:
    numbered = _NUMBERED_EXPERT.fullmatch(_key(name))
    return int(numbered[2]) if numbered else 0


def _expert_columns(names: Sequence[str]) -> tuple[str, ...]:
    if numbered := [name for name in names if _NUMBERED_EXPERT.fullmatch(_key(name))]:
        return tuple(sorted(numbered, key=_rank))
    listed = _pick(names, _EXPERTS)
    return (listed,) if listed else ()
