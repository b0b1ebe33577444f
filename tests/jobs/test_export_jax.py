import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import placer
from placer import Hardware, InputError, Options, ReplicaOptions, ReplicaPlan, Trace
from placer.cost.capacity import DROPPED, Capacity


@pytest.fixture(scope="module")
def trace(make_model, make_trace):
    return make_trace(make_model(num_experts=16))


@pytest.mark.extras
def test_real_jax_gives_the_unsharded_output_with_each_expert_on_its_device(trace, tmp_path):
    options = ReplicaOptions(capacity_factor=1.25, group_size=32, effort="quick")
    plan = placer.solve_replicas(trace, 8, 16, options=options).plan
    code = placer.export(plan, "jax", tmp_path / 'it\'s a "file".json').code
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
    script = Path(__file__).with_name("run_jax_layer.py")
    layers = json.loads(subprocess.check_output([sys.executable, script, code], env=os.environ | devices))

    assert list(layers) == ["0", "1"]
    for layer, ran in layers.items():
        ranks = plan.layers[int(layer)]
        assert ranks.ravel().tolist() != list(range(16))
        assert ran["held"] == [ranks.tolist()] * 2
        assert ran["error"] < 1e-5
        assert ran["all_to_alls"] == 2  # Dispatch and combine.
        # GShard's masks and running sums drop the same choices as our queues.
        capacity, routed = Capacity(1.25, 32, 16, 2), Trace(np.reshape(ran["choices"], (-1, 1, 2)))
        served = capacity.queue(routed, 0, np.arange(8 * 32).reshape(8, 32)).route(capacity) != DROPPED
        assert served.tolist() == ran["served"] and not served.all()


def test_the_file(make_model, tmp_path):
    options = ReplicaOptions(capacity_factor=1.5, batch=16)
    plan = ReplicaPlan({1: np.array([[2, 0], [3, 1]])}, make_model(), options=options)
    placer.export(plan, "jax", tmp_path / "out.json")
    written = json.loads((tmp_path / "out.json").read_text())
    assert written["mesh"] == {"axis_names": ["expert"], "shape": [2]}
    assert written["capacity"] == {"factor": 1.5, "group_size": 8, "places": 6, "overflow": "drop"}
    assert written["partition_specs"]["dispatched_tokens"] == ["expert", None, None, None]
    assert written["layers"] == [
        {"layer": 0, "expert_order": [0, 1, 2, 3], "expert_position": [0, 1, 2, 3]},
        {"layer": 1, "expert_order": [2, 0, 3, 1], "expert_position": [1, 3, 0, 2]},
    ]


def test_the_file_scores_as_its_plan_does(trace, tmp_path):
    solution = placer.solve_replicas(trace, 4, 16, options=ReplicaOptions(effort="quick"))
    figure = placer.export(solution.plan, "jax", tmp_path / "out.json").figures[0]
    default = next(row for row in solution.evaluation.baselines if row.name == "default")
    assert (figure.plan, figure.default) == (solution.evaluation.plan.balance, default.balance)
    unseen = Trace(trace.topk_ids[::2], model=trace.model)
    ours, read = (placer.evaluate_replicas(plan, unseen).plan for plan in (solution.plan, tmp_path / "out.json"))
    assert ours == read


def test_shards_of_whole_experts_keep_their_nodes(trace, tmp_path):
    hardware = Hardware(topology="mesh:2x2")
    ep, tp = (placer.solve(trace, hardware=hardware, options=Options(strategy=name)).plan for name in ("ep", "tp"))
    shards = ep.layers[0]
    shards.node[:] = 3 - shards.node
    placer.export(ep, "jax", tmp_path / "out.json", trace, force=True)
    order = json.loads((tmp_path / "out.json").read_text())["layers"][0]["expert_order"]
    assert order == [*range(12, 16), *range(8, 12), *range(4, 8), *range(4)]
    with pytest.raises(InputError, match=r"(?s)splits experts.*--ranks 4 --slots 16"):
        placer.export(tp, "jax", tmp_path / "other.json")


@pytest.mark.parametrize("shape", ["--ranks 4 --slots 36", "--ranks 6 --slots 36"])
def test_replicas_are_refused_with_a_command_that_works(placer_command, shape):
    Path("t.npz").write_bytes((Path(__file__).parents[2] / "data/samples/granite-scores.npz").read_bytes())
    few = ("--layers", 0, "--effort", "quick")
    placer_command("solve", "t.npz", *shape.split(), *few, "--capacity-factor", 2, "-o", "plan.json")
    refusal = placer_command("export", "plan.json", "--to", "jax", "-o", "out.json", status=2).stderr
    assert "4 spare slots" in refusal and "--capacity-factor 2" in refusal and not Path("out.json").exists()
    placer_command(*shlex.split(refusal.splitlines()[-1])[1:], *few)
    assert "Load it in Python" in placer_command("export", "new-plan.json", "--to", "jax", "-o", "out.json").stdout
