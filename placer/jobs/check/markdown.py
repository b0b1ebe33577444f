"""A check as GitHub-flavoured Markdown, for a job summary."""

import re
from collections.abc import Sequence

from . import wording
from .results import Check


def to_markdown(check: Check, plan_name: str = "plan") -> str:
    blocks = [
        f"### placer check {check.verdict}: {_text(plan_name)}",
        _text(check.summary),
        _table(wording.figure_columns(check), wording.figure_rows(check)),
        " ".join(wording.layer_lines(check)),
        _table(wording.LAYER_COLUMNS, wording.layer_rows(check)),
        "Scored on:",
        "\n".join(f"- {_text(each.name)}: {wording.describe(each)}" for each in check.inputs),
        " ".join(map(_text, wording.closing_lines(check))),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows] if rows else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(text: str) -> str:
    """Names from users' files must not become links, HTML, mentions or new blocks."""
    printable = "".join(each if each.isprintable() else " " for each in text)
    return re.sub(r"[\\`*_\[\]<>&|~$#@!]|:(?=\S)|(?<=www)\.", r"\\\g<0>", printable)
