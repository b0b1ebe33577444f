"""Turn a text file into the token sequences that a model runs on."""

import re
from collections.abc import Iterator
from io import TextIOWrapper
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import InputError, require_range
from ..formats.files import reading
from ..formats.limits import MAX_TEXT_BYTES

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_MIN_SEQUENCE_LENGTH = 8  # Leaves room for text beside a tokenizer's special tokens.
_BLANK_LINES = re.compile(r"\n\s*\n")


def check_lengths(sequence_length: int, max_tokens: int | None) -> None:
    require_range("--sequence-length", sequence_length, _MIN_SEQUENCE_LENGTH, inf)
    if max_tokens is not None:
        require_range("--max-tokens", max_tokens, 1, inf)


def read_documents(path: Path) -> list[str]:
    """The file's runs of lines between blank lines."""
    with reading(path, MAX_TEXT_BYTES) as file, TextIOWrapper(file, encoding="utf-8-sig") as decoded:
        text = decoded.read()
    documents = [document.strip("\n") for document in _BLANK_LINES.split(text) if document.strip()]
    if not documents:
        raise InputError(f"{path}: it has no text. Add documents, with a blank line between them")
    return documents


def token_sequences(
    documents: list[str], tokenizer: "PreTrainedTokenizerBase", sequence_length: int, max_tokens: int | None
) -> Iterator[list[int]]:
    """Each document's token ids, in pieces of up to `sequence_length`, until `max_tokens` have been given."""
    remaining = max_tokens
    for document in documents:
        # The tokenizer does the cutting so that every piece gets the start token that the model expects.
        pieces = tokenizer(document, truncation=True, max_length=sequence_length, return_overflowing_tokens=True)
        for piece in pieces["input_ids"]:
            yield piece[:remaining]
            if remaining is not None and (remaining := remaining - len(piece)) <= 0:
                return
