"""One HTML file with its scripts, styles and data inside."""

import gzip
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files

import msgspec
from jinja2 import Environment, StrictUndefined
from plotly.offline import get_plotlyjs

from ..core.version import VERSION
from .style import Spec

_ENCODER = msgspec.json.Encoder(enc_hook=float)  # For numpy's numbers.


@dataclass(frozen=True)
class Chart:
    """`name` is the saved file's, and the key of the chart's figure."""

    name: str
    title: str
    caption: str
    wide: bool = False


@dataclass(frozen=True)
class Table:
    """The first `num_names` columns are words, and the others numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    num_names: int = 1


@dataclass(frozen=True)
class Section:
    title: str
    charts: Sequence[Chart] = ()
    table: Table | None = None
    notes: Sequence[str] = ()
    menu: str = ""  # What the page's views are of, if this is the section that shows them.


@dataclass(frozen=True)
class View:
    """One choice of the menu, such as a layer. `figures` is as `pack` returns them."""

    number: int
    label: str
    figures: str


@dataclass(frozen=True)
class Page:
    """All strings are plain text. `figures` has those of the charts that are the same in every view."""

    title: str
    subtitle: str
    headlines: Sequence[tuple[str, str]]  # A number, and what it is.
    sections: Sequence[Section]
    figures: Mapping[str, Spec]
    views: Sequence[View] = ()


def pack(figures: Mapping[str, Spec]) -> str:
    """Figures by name, compressed. The browser unpacks only the view that it shows."""
    return b64encode(gzip.compress(_ENCODER.encode(figures), compresslevel=5, mtime=0)).decode()


def render(page: Page) -> bytes:
    def asset(name: str) -> str:
        return (files(__package__) / "assets" / name).read_text("utf-8")

    scripts = [get_plotlyjs(), asset("page.js")]
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    document = environment.from_string(asset("page.html")).render(
        page=page,
        figures=pack(page.figures),
        style=asset("page.css"),
        scripts=scripts,
        digests=[b64encode(sha256(script.encode()).digest()).decode() for script in scripts],
        version=VERSION,
    )
    return document.encode(errors="backslashreplace")
