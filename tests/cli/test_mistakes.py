"""What people mistype gets one error with its fix, and loses nothing."""

from pathlib import Path

import pytest

import placer


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ("--link-bandwidth 50GB", "GB/s per directed link"),
        ("--memory-cap 4GB", "memory_capacity"),
        ("--batch 2k", "one plain number"),
        ("--layers 0:3", "such as 0-3,8"),
        ("--hardware paper-10-50", "Did you mean paper-10-25?"),
        ("--hardware=", "it is empty"),
        ("--model=", "it is empty"),
        ("--for sglang", "--for is for replicas, but those need --ranks and --slots"),
        ("--max-moves 5", "--max-moves is for replicas"),
        ("--ranks 8 --slots 40 --accounting hd-moe", "--accounting is for shards"),
        ("--ranks 8 --slots 40 --tflops 5", "--hardware h100-cluster"),
        ("-o plans/", "Name the file to write"),
        ("-o -", "Name the file to write"),
        ("-o missing/plan.json", "Create it first"),
    ],
)
def test_a_mistaken_option_gets_its_fix(placer_command, arguments, fix):
    result = placer_command("solve", "sample", "-o", "plan.json", *arguments.split(), status=2)
    assert (result.stdout, result.stderr.count("Error: ")) == ("", 1)
    assert fix in result.stderr
    assert list(Path().iterdir()) == []


def test_a_trace_that_a_wildcard_puts_after_o_is_kept(placer_command):
    for name in ("chat.npz", "code.npz"):
        placer.write_trace(placer.read_trace("sample"), name)
    assert "would be lost" in placer_command("solve", "-o", "chat.npz", "code.npz", status=2).stderr
    assert Path("chat.npz").read_bytes() == Path("code.npz").read_bytes()


def test_help_shows_defaults_only_where_no_plan_supplies_them(placer_command):
    assert "[default: physical]" in placer_command("solve", "--help").stdout.partition("For shards:")[2]
    assert "physical]" not in placer_command("evaluate", "--help").stdout


def test_piped_tables_have_no_padding_or_colour(placer_command):
    printed = placer_command("inspect", "sample").stdout
    assert "Skew" in printed
    assert " \n" not in printed
    assert "\x1b" not in printed
