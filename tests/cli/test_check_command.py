import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import placer

ODD = "a<b>&[x](y)|@me\x1b.npz"


@pytest.fixture
def files(placer_command, make_model, make_trace):
    """A plan, new traffic like its own, and traffic in which layer 1 prefers other experts."""
    model = make_model(num_experts=16)
    old, new = (make_trace(model, 8000, seed=seed) for seed in (0, 1))
    ids = new.topk_ids.copy()
    plan = placer.solve_replicas(old, 4, 16, options=placer.ReplicaOptions(effort="quick"), jobs=1).plan
    # The hottest four all land on the first rank.
    ids[:, 1] = plan.layers[1].ravel()[ids[:, 1]]
    placer.write_plan(plan, "plan.json")
    placer.write_trace(new, "new.npz")
    placer.write_trace(placer.Trace(ids, model=model), ODD)
    placer.write_trace(placer.Trace(np.array([[[0, 1], [0, 15]]]), model=model), "tiny.npz")


def outcomes(path):
    root = ElementTree.parse(path).getroot()
    found = {
        case.get("name"): [each.tag for each in case if each.tag != "system-out"] for case in root.iter("testcase")
    }
    for tag, total in (("failure", "failures"), ("skipped", "skipped")):
        assert int(root.get(total)) == int(root[0].get(total)) == sum(tag in each for each in found.values())
    assert int(root.get("tests")) == len(found)
    return found


def test_a_pass(placer_command, files):
    result = placer_command("check", "plan.json", "new.npz", "--junit", "out.xml", "--markdown", "out.md", "--strict")
    assert "PASSED: The plan is" in result.stdout and "new.npz: 8,000 tokens" in result.stdout
    assert outcomes("out.xml") == {"valid": [], "regression": [], "layer 0": [], "layer 1": []}
    assert Path("out.md").read_text().startswith("### placer check passed: plan.json\n")


def test_a_failure_in_every_form(placer_command, files):
    result = placer_command("check", "plan.json", ODD, "--junit", "out.xml", "--markdown", "out.md", "--json", status=1)
    document = json.loads(result.stdout)
    assert document["verdict"] == "failed" and document["regression_percent"] > 10
    assert [each["drift"]["drifted"] for each in document["layers"]] == [False, True]
    assert outcomes("out.xml") == {"valid": [], "regression": ["failure"], "layer 0": [], "layer 1": ["failure"]}
    markdown = Path("out.md").read_text()
    assert "Layers that drifted: 1." in markdown and r"- a\<b\>\&\[x\](y)\|\@me .npz: 8,000 tokens" in markdown
    assert "Layers that regressed: 1." in placer_command("check", "plan.json", ODD, status=1).stdout
    placer_command("check", "plan.json", ODD, "--max-regression", 200)


def test_a_plans_name_stays_text_in_xml(placer_command, files):
    Path("plan.json").rename('<"\x01>.json')
    placer_command("check", '<"\x01>.json', "new.npz", "--junit", "out.xml")
    assert ElementTree.parse("out.xml").find("*/testcase").get("classname") == '<"?>.json'


def test_undecided_fails_only_if_strict(placer_command, files):
    assert "UNDECIDED" in placer_command("check", "plan.json", "tiny.npz", "--junit", "out.xml").stdout
    assert outcomes("out.xml")["regression"] == ["skipped"]
    placer_command("check", "plan.json", "tiny.npz", "--junit", "out.xml", "--strict", status=1)
    assert outcomes("out.xml")["regression"] == ["failure"]


def test_rivals(placer_command, files):
    assert "Fresh solve" in placer_command("check", "plan.json", ODD, "--resolve", "--effort", "quick", status=1).stdout
    placer_command("export", "plan.json", "--to", "sglang", "-o", "sglang.json")
    result = placer_command("check", "plan.json", "new.npz", "--baseline", "sglang.json", "--batch", 64, "--json")
    assert json.loads(result.stdout)["regression_percent"] == 0
    placer_command("check", "sglang.json", "new.npz", "--ranks", 4, "--baseline", "plan.json")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--junit", "plan.json"], "also an input"),
        (["--markdown", "new.npz"], "also an input"),
        (["--junit", "x", "--markdown", "./x"], "its own file"),
        (["--junit", "nowhere/x.xml"], "no folder"),
        (["--effort", "best"], "--resolve"),
        (["--topology", "mesh:2x2"], "is for shards"),
        (["--batch", "64"], "another batch"),
        (["--max-regression", "-1"], "between 0 and"),
    ],
)
def test_bad_usage(placer_command, files, flags, message):
    before = {each: each.read_bytes() for each in Path().iterdir()}
    assert message in placer_command("check", "plan.json", "new.npz", *flags, status=2).stderr
    assert {each: each.read_bytes() for each in Path().iterdir()} == before


def test_damaged_evidence_is_bad_input(placer_command, files):
    document = json.loads(Path("plan.json").read_text())
    document["evidence"]["workloads"][0]["gains"].pop()
    Path("plan.json").write_text(json.dumps(document))
    assert "plan.json: evidence: its lists differ" in placer_command("check", "plan.json", "new.npz", status=2).stderr
