"""The manual must match the product: its links lead somewhere, its commands parse, and those on the samples run."""

import re
import shlex
import shutil
from itertools import takewhile
from pathlib import Path

import click
import pytest

import placer
from placer_cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(code):
    lines = re.findall(r"^(?:\$ )?placer (.*)", code.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_documented_commands_have_only_options_that_exist():
    documented = [words for page in PAGES for _, code in blocks(page) for words in commands(code)]
    documented += [words for each in main.commands.values() for words in commands(re.sub(r"(?m)^ +", "", each.help))]
    for name, *arguments in documented:
        command = main.commands[name]
        assert command.make_parser(click.Context(command)).parse_args(list(arguments))[1] == [], arguments
    assert {name for name, *_ in documented} == set(main.commands)


@pytest.mark.parametrize("name", main.commands)
def test_help_has_an_example(placer_command, name):
    assert f"  placer {name} " in placer_command(name, "--help").output.partition("Example")[2]


def test_the_api_page_names_everything_public():
    named = set(re.findall(r"`(?:placer\.)?(\w+)`", (ROOT / "docs/api.md").read_text()))
    assert set(placer.__all__) <= named


def can_run(words):
    """Whether a command needs only the samples, and what earlier ones wrote."""
    written = {words[index + 1] for index, word in enumerate(words) if word in ("-o", "--junit", "--markdown")}
    files = [word for word in words if re.search(r"\.[a-z]+$|/|\$|^[A-Z]{3,}", word) and word not in written]
    return "--scheduler" not in words and all(Path(word).exists() for word in files)


@pytest.mark.extras
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search(r"placer \w+ (sample|data/)", page.read_text())],
    ids=lambda page: page.stem,
)
def test_examples_on_the_samples_run(placer_command, page):
    shutil.copytree(ROOT / "data/samples", "data/samples")
    ran = 0
    for language, code in blocks(page):
        for words in takewhile(can_run, commands(code)):
            placer_command(*words, status=2 if "\nError: " in code else 0)
            ran += 1
        if language == "python" and "placer." in code and re.search(r'"(data/)?sample', code):
            exec(code, {"placer": placer})
    assert ran
