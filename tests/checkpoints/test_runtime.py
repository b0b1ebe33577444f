"""The reference runtime on four gloo processes, against Transformers' unsplit layer."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import placer
from placer.core.replicas import ReplicaPlan
from placer.core.shards import Shards

from .models import EXPERTS, LAYOUTS, granite_folder, granite_tokens, save_tiny_model

pytestmark = pytest.mark.extras

NODES, LAYER, TOKENS = 4, 1, 40
MEETINGS = ("home", "leader")
GRANITE_LAYER = 12
BANDWIDTHS = (50, 1)  # GB/s. Fast links make the solver split experts, and slow ones keep most of them whole.


def run_cases(folder, cases):
    """Each case's results, one for each node. One launch serves all, since importing torch is most of the time."""
    import torch

    torch.save(cases, folder / "cases.pt")
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    script = Path(__file__).with_name("run_node.py")
    processes = [
        subprocess.Popen([sys.executable, script, folder, str(node), str(NODES)], env=loopback) for node in range(NODES)
    ]
    try:
        assert [process.wait(300) for process in processes] == [0] * NODES
    finally:
        for process in processes:
            process.kill()
    results = [torch.load(folder / f"node-{node}.pt") for node in range(NODES)]
    return {name: (case, [result[name] for result in results]) for name, case in cases.items()}


def unsplit_case(network, layer, token_ids):
    """What the layer's routed experts are given, and return, in a forward pass of the whole model."""
    import torch

    seen = {}
    experts = next(
        module for name, module in network.named_modules() if f"layers.{layer}." in name and name.endswith(".experts")
    )
    hook = experts.register_forward_hook(
        lambda _, args, output: seen.update(tokens=args[0], ids=args[1], weights=args[2], expected=output)
    )
    with torch.no_grad():
        network.base_model(input_ids=token_ids, use_cache=False)
    hook.remove()
    count, top_k = seen["ids"].shape
    defaults = {"homes": torch.arange(count) * NODES // count, "picks": torch.arange(count) % top_k}
    return seen | defaults | {"layer": layer, "meeting": None, "dtype": None}


def scattered_shards(width):
    """Experts in one to four uneven pieces, in any order of columns, at times with two pieces on one node."""
    rng, rows = np.random.default_rng(0), []
    for expert in range(EXPERTS):
        cuts = [0, *sorted(rng.choice(np.arange(1, width), expert % 4, replace=False)), width]
        rows += [(expert, rng.integers(NODES), *cuts[piece : piece + 2]) for piece in rng.permutation(len(cuts) - 1)]
    return Shards(*np.array(rows).T)


def saved_plan(path, shards, layer=LAYER, **fields):
    placer.write_plan(placer.Plan({layer: shards}, **fields), path)
    return str(path)


def gathered(case, results):
    import torch

    output = torch.full_like(case["expected"], torch.nan, dtype=results[0]["output"].dtype)
    for node, result in enumerate(results):
        output[case["homes"] == node] = result["output"]
    return output


def relative_error(case, results):
    return float((gathered(case, results) - case["expected"]).abs().max() / case["expected"].abs().max())


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    import torch

    folder, cases = tmp_path_factory.mktemp("runtime"), {}
    for family, settings in LAYOUTS.items():
        network = save_tiny_model(folder / family, family, settings, max_shard_size="40KB")
        plan = saved_plan(folder / f"{family}.json", scattered_shards(placer.read_model(folder / family).width))
        case = unsplit_case(network, LAYER, torch.randint(27, (1, TOKENS)))
        for meeting in MEETINGS:
            cases[family, meeting] = case | {"checkpoint": str(folder / family), "plan": plan, "meeting": meeting}
    base, shards = cases["mixtral", "leader"], scattered_shards(16)
    all_on_node_2 = Shards(shards.expert, np.full_like(shards.node, 2), shards.start, shards.stop)
    save_tiny_model(folder / "stacked", "mixtral", LAYOUTS["mixtral"], save_original_format=False)
    save_tiny_model(folder / "gelu", "mixtral", LAYOUTS["mixtral"] | {"hidden_act": "gelu"})
    network = save_tiny_model(folder / "fp8", "mixtral", LAYOUTS["mixtral"])
    network.to(torch.float8_e4m3fn).save_pretrained(folder / "fp8")
    placer.write_plan(ReplicaPlan({LAYER: np.arange(EXPERTS).reshape(4, 4)}), folder / "replicas.json")
    leader_hardware = placer.Hardware(topology="mesh:2x2", meeting="leader")
    changes = {
        "stacked": {"checkpoint": str(folder / "stacked")},
        "random picks": {"picks": None},
        "idle nodes": {"homes": torch.ones(TOKENS), "plan": saved_plan(folder / "idle.json", all_on_node_2)},
        "planned": {"meeting": None, "plan": saved_plan(folder / "led.json", shards, hardware=leader_hardware)},
        "32 nodes": {"plan": saved_plan(folder / "large.json", shards, hardware=placer.Hardware())},
        "other width": {"plan": cases["qwen3_moe", "home"]["plan"]},
        "other layer": {"layer": 0},
        "replicas": {"plan": str(folder / "replicas.json")},
        "gelu": {"checkpoint": str(folder / "gelu")},
        "fp8": {"checkpoint": str(folder / "fp8")},
    }
    return run_cases(folder, cases | {name: base | change for name, change in changes.items()})


@pytest.mark.parametrize(
    "name",
    [*((family, meeting) for family in LAYOUTS for meeting in MEETINGS), "stacked", "random picks", "idle nodes"],
    ids=str,
)
def test_split_experts_give_the_unsplit_output(tiny, name):
    assert relative_error(*tiny[name]) < 1e-5


@pytest.mark.parametrize("family", LAYOUTS)
def test_a_node_keeps_only_its_own_columns(tiny, family):
    case, results = tiny[family, "home"]
    columns = placer.read_plan(case["plan"]).layers[LAYER].columns(NODES).sum(axis=0)
    # A column is 32 float32 values in each of three matrices.
    assert [result["held_bytes"] for result in results] == (columns * 3 * 32 * 4).tolist()


@pytest.mark.parametrize(
    ("name", "meeting"), [(("mixtral", "home"), "home"), (("mixtral", "leader"), "leader"), ("planned", "leader")]
)
def test_a_token_goes_once_from_its_meeting_node_to_each_holder(tiny, name, meeting):
    case, results = tiny[name]
    shards = placer.read_plan(case["plan"]).layers[LAYER]
    messages = np.zeros((NODES, NODES), int)
    for ids, home, pick in zip(case["ids"].tolist(), case["homes"].tolist(), case["picks"].tolist(), strict=True):
        origin = home if meeting == "home" else shards.node[shards.expert == ids[pick]][0]
        messages[origin, np.unique(shards.node[np.isin(shards.expert, ids)])] += 1
    assert [result["dispatched"] for result in results] == messages.tolist()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("32 nodes", "for 32 nodes, but the group has 4"),
        ("other width", "16 experts of 8 columns"),
        ("other layer", "does not place layer 0"),
        ("replicas", "kind 'shards'"),
        ("gelu", "only plain SiLU"),
        ("fp8", "unquantised"),
    ],
)
def test_what_it_cannot_run_is_refused_on_every_node(tiny, name, message):
    assert all(message in result["error"] for result in tiny[name][1])


@pytest.fixture(scope="module")
def granite(tmp_path_factory):
    import torch
    from transformers import AutoModelForCausalLM

    folder, checkpoint, cases = tmp_path_factory.mktemp("granite"), granite_folder(), {}
    network = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32, num_hidden_layers=GRANITE_LAYER + 1)
    case = unsplit_case(network, GRANITE_LAYER, granite_tokens(checkpoint))
    del network
    for bandwidth in BANDWIDTHS:
        hardware = placer.Hardware(topology="mesh:2x2", link_bandwidth=bandwidth)
        solved = placer.solve("sample", hardware=hardware, options=placer.Options(layers=(GRANITE_LAYER,)))
        placer.write_plan(solved.plan, plan := str(folder / f"{bandwidth}.json"))
        settings = {"checkpoint": checkpoint, "plan": plan, "dtype": torch.float32}
        cases |= {(bandwidth, meeting): case | settings | {"meeting": meeting} for meeting in MEETINGS}
    return run_cases(folder, cases)


@pytest.mark.parametrize("meeting", MEETINGS)
@pytest.mark.parametrize("bandwidth", BANDWIDTHS)
def test_a_solved_plan_gives_the_output_of_a_real_granite_layer(granite, bandwidth, meeting):
    case, results = granite[bandwidth, meeting]
    columns = placer.read_plan(case["plan"]).layers[GRANITE_LAYER].columns(NODES)
    num_split, error = int(((columns > 0).sum(axis=1) > 1).sum()), relative_error(case, results)
    print(f"{num_split} experts split, largest difference {error:.1e} of the largest output")
    assert error < 1e-5
    assert num_split > 0 or bandwidth == min(BANDWIDTHS)
    # A column is 1,024 float32 values in each of three matrices.
    assert [result["held_bytes"] for result in results] == (columns.sum(axis=0) * 3 * 1024 * 4).tolist()
