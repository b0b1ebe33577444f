"""The manual's pages, and the code in them."""

import inspect
import re
import shlex
from pathlib import Path

from placer_cli.main import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page):
    """Each fenced block's language and content."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(code):
    """The words after `placer` in each line that runs it."""
    lines = re.findall(r"^ *(?:\$ )?placer (.*)", code.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


# By page or help text, its blocks.
MANUAL = {page.relative_to(ROOT).as_posix(): blocks(page) for page in PAGES} | {
    f"{name} --help": [("sh", inspect.cleandoc(command.help).partition("Example")[2])]
    for name, command in main.commands.items()
}
