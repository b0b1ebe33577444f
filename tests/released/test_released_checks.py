"""The gain that a release stored must still mean what it did, or else be set aside."""

from pathlib import Path

import pytest

import placer
from placer.cost.version import COST_MODEL

FOLDER = Path(__file__).parent / "0.1.0"
PLANS = ["shards.json", "shards-tuned.json", "replicas-cluster.json"]


@pytest.mark.parametrize("name", PLANS)
def test_a_released_plan_repeats_its_stored_gain_on_its_own_input(name):
    plan = placer.read_plan(FOLDER / name)
    result = placer.check(plan, FOLDER / "trace.npz", jobs=1)
    if plan.evidence.cost_model == COST_MODEL:
        assert (result.verdict, result.regression_percent, result.margin_percent) == ("passed", 0, 0)
    else:
        assert result.verdict == "undecided" and "version 1 of the cost model" in result.summary
