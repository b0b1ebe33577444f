"""`--help` in sections, and its text as the fix for a value that does not parse."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import click

# An option whose help starts with such a word and a colon is listed under it.
_SECTIONS = ("Shards", "Replicas", "Training")
_NAME_COLUMNS = 24


def section_of(text: str | None) -> str | None:
    word = (text or "").partition(": ")[0]
    return word if word in _SECTIONS else None


class _Formatter(click.HelpFormatter):
    def write_dl(self, rows: Iterable[tuple[str, str]], col_max: int = 30, col_spacing: int = 2) -> None:
        rows = list(rows)
        super().write_dl([row for row in rows if not section_of(row[1])], _NAME_COLUMNS, col_spacing)
        self.dedent()
        for section in _SECTIONS:
            if own := [(name, text.removeprefix(f"{section}: ")) for name, text in rows if section_of(text) == section]:
                with self.section(f"For {section.lower()}"):
                    sentences = [(name, text[0].upper() + text[1:]) for name, text in own]
                    super().write_dl(sentences, _NAME_COLUMNS, col_spacing)
        self.indent()


class SectionedContext(click.Context):
    formatter_class = _Formatter


@contextmanager
def explaining_numbers() -> Iterator[None]:
    """People write 50GB, 2k or 5,10. The option's help has its unit."""
    try:
        yield
    except click.BadParameter as error:
        option = error.param
        if error.message and isinstance(option, click.Option) and option.type in (click.INT, click.FLOAT):
            message = f"{error.message} Write one plain number.\n  {option.opts[0]}  {option.help}"
            raise click.BadParameter(message, error.ctx, option) from error
        raise
