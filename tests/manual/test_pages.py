"""The manual must match the product: its links lead somewhere, its options exist, and its sample files can be read."""

import inspect
import re
from pathlib import Path

import click
import pytest

import placer
from placer_cli.main import main

from .pages import MANUAL, PAGES, ROOT, blocks, commands


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    linked = {ROOT / path for path in re.findall(r"\]\((docs/[^)#]*)", (ROOT / "README.md").read_text())}
    assert set(ROOT.glob("docs/*.md")) <= linked


def test_documented_commands_have_only_options_that_exist():
    """This also covers the few that need a real model or a cluster to run."""
    for name, *arguments in (words for page in MANUAL.values() for _, code in page for words in commands(code)):
        command = main.commands[name]
        assert command.make_parser(click.Context(command)).parse_args(list(arguments))[1] == [], arguments


@pytest.mark.parametrize("name", main.commands)
def test_help_has_an_example_and_fits_80_columns(placer_command, name):
    text = placer_command(name, "--help").output
    assert f"  placer {name} " in text.partition("Example")[2]
    assert [line for line in text.splitlines() if len(line) > 80] == []
    assert not re.search(rf"^  {name} .*\.\.\.$", placer_command("--help").output, re.MULTILINE)


@pytest.mark.parametrize("page", ["traces", "dumps", "formats", "replicas"])
def test_the_files_that_a_page_shows_can_be_read(tmp_path, page):
    shown = [block for block in blocks(ROOT / f"docs/{page}.md") if block[0] in ("csv", "json", "jsonl", "toml")]
    assert shown
    for language, content in shown:
        path = Path(tmp_path, f"shown.{language}")
        path.write_text(content)
        if language == "toml":
            (placer.read_cluster if "gpus_per_server" in content else placer.read_hardware)(path)
        else:
            (placer.read_plan if "placer-placement" in content else placer.read_workload)(path)


def test_the_api_page_names_everything_public():
    named = set(re.findall(r"`(?:placer\.)?(\w+)[`(]", (ROOT / "docs/api.md").read_text()))
    assert set(placer.__all__) <= named


def test_the_api_page_has_each_functions_arguments():
    shown = dict(re.findall(r"`(\w+)\(([^)]*)\)`", (ROOT / "docs/api.md").read_text()))
    for name in placer.__all__:
        if inspect.isfunction(function := getattr(placer, name)):
            parameters = inspect.signature(function).parameters.values()
            assert shown[name] == ", ".join(each.name for each in parameters if each.kind != each.KEYWORD_ONLY)
