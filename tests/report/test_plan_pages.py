import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import plotly.graph_objects as go
import pytest

import placer
from placer.core.evidence import Stage
from placer.core.loads import Loads
from placer.core.shards import Shards
from placer.jobs.report.common import require_drawable

from .pages import HOSTILE, QUICK, Report, traces


@pytest.fixture
def draw(tmp_path):
    """The page, whose every chart has a figure that Plotly accepts, and what `write_report` returned."""

    def write(*arguments, **options):
        evaluation = placer.write_report(*arguments, output=tmp_path / "report.html", jobs=1, **options)
        page = Report(tmp_path / "report.html")
        assert all(page.charts == {*page.figures, *view} for view in page.views.values())
        for figure in (page.figures | next(iter(page.views.values()))).values():
            go.Figure(figure)
        return page, evaluation

    return write


def whole_experts(model, topology, nodes, **hardware):
    """Expert e lies on `nodes[e]`. A token takes 1 us in an expert, and 1 us over a link each way."""
    count = model.num_experts
    shards = Shards(np.arange(count), np.array(nodes), np.zeros(count, int), np.full(count, model.width))
    hardware = placer.Hardware(
        topology=topology, tflops=3, link_bandwidth=2, memory_bandwidth=1e7, hop_latency=0, **hardware
    )
    return placer.Plan(dict.fromkeys(model.moe_layers, shards), model, hardware, placer.Options(batch=6))


def always(model, *experts):
    return placer.Trace(np.tile(experts, (64, len(model.moe_layers), 1)), model.moe_layers, model=model)


def plan_loads(view):
    """The plan's panel: its nodes' loads in order, and its wires' by name."""
    (nodes,) = traces(view["load"], type="bar", xaxis="x2")
    dots = [each for each in traces(view["load"], xaxis="x2", mode="markers") if "text" in each]
    return nodes["marker"]["color"], dict(zip(dots[0]["text"], dots[0]["marker"]["color"], strict=True)) if dots else {}


@pytest.fixture(scope="module")
def solved(make_model, make_trace):
    trace = make_trace(make_model(num_experts=16, width=512, num_layers=3, moe_layers=(1, 2)), 2000, name="chat.npz")
    hardware = placer.Hardware(topology="mesh:2x4", link_bandwidth=2)
    return placer.solve(trace, hardware=hardware, options=QUICK, jobs=1).plan, trace


def test_the_figures_are_evaluates(draw, solved, make_trace):
    plan, trace = solved
    inputs = [trace, make_trace(plan.model, seed=1, name="code.npz")]
    page, returned = draw(plan, inputs)
    scored = placer.evaluate(plan, inputs, jobs=1)
    rows = [scored.plan, *scored.baselines, scored.floor]
    assert returned == scored
    assert traces(page.figures["comparison"], name="Compute")[0]["x"] == [row.compute_us for row in rows]
    assert traces(page.figures["comparison"], name="Traffic")[0]["x"] == pytest.approx([row.traffic_us for row in rows])
    for row, cells in zip(rows, page.rows[1:], strict=True):
        (line,), (bars,) = (traces(page.figures[name], name=row.label) for name in ("layers", "workloads"))
        assert dict(zip(line["x"], line["y"], strict=True)) == row.total_us_by_layer
        assert bars["x"] == row.total_us_by_workload
        assert (cells[0], float(cells[3].split()[0])) == (row.label, pytest.approx(row.total_us, rel=5e-3))
    means = [np.mean(box["x"]) for box in traces(page.figures["batches"], type="box")]
    assert means == pytest.approx([row.total_us for row in rows[:-1]], rel=1e-3)
    # The left end of the nodes' curve is the compute time.
    busiest = [traces(view["busiest"], name="Plan", xaxis="x")[0]["y"][0] for view in page.views.values()]
    assert np.mean(busiest) == pytest.approx(scored.plan.compute_us, rel=1e-3)
    basis = (
        f"Modelled, physical accounting; 128 batches from {scored.workloads[0].scored} held-out tokens and 1,000 unseen"
    )
    assert basis in page.figures["comparison"]["layout"]["title"]["text"]
    assert basis in page.views[2]["load"]["layout"]["title"]["text"]
    assert "which favours them" in page.text


@pytest.mark.parametrize(
    ("topology", "wires"),
    [
        # Two of the six tokens live on each node, and each gets its result from node 0, for 2 us a link.
        ("mesh:1x3", {"Nodes 0 and 1": 8, "Nodes 1 and 2": 4}),
        ("torus:1x3", {"Nodes 0 and 1": 4, "Nodes 1 and 2": 0, "Nodes 0 and 2": 4}),
        (
            "fat-tree:1x1x3",
            {"Node 0 and leaf switch 0": 8, "Node 1 and leaf switch 0": 4, "Node 2 and leaf switch 0": 4},
        ),
    ],
)
def test_loads_lie_on_the_right_nodes_and_links(draw, make_model, topology, wires):
    model = make_model(num_experts=2, top_k=1)
    page, _ = draw(whole_experts(model, topology, [0, 2]), always(model, 0))
    nodes, drawn = plan_loads(page.views[1])
    assert nodes == [6, 0, 0]
    assert {name: load for name, load in drawn.items() if load or name in wires} == wires
    assert "no co-activation" in page.text


def test_an_oversubscribed_link_is_busy_for_longer(draw, make_model):
    model = make_model(num_experts=2, top_k=1)
    page, _ = draw(whole_experts(model, "fat-tree:2x1x1", [0, 1], oversubscription=4), always(model, 0))
    wires = plan_loads(page.views[0])[1]
    assert (wires["Node 0 and leaf switch 0"], wires["Aggregation switch 0 and core switch 0"]) == (6, 24)


def test_a_few_experts_are_drawn_on_their_nodes(draw, make_model, make_trace):
    model = make_model()
    page, _ = draw(whole_experts(model, "mesh:2x3", [5, 5, 1, 3]), make_trace(model))
    strips = [traces(page.views[0]["placement"], name=str(expert))[0] for expert in range(4)]
    assert [(each["x"], int(each["base"][0] + 0.5)) for each in strips] == [([2], 1), ([2], 1), ([1], 0), ([0], 1)]


def test_many_experts_are_listed_by_region(draw, make_model, make_trace):
    model = make_model(num_experts=12)
    page, _ = draw(whole_experts(model, "mesh:1x3", [2, 0] * 6), make_trace(model))
    nodes, rows = traces(page.views[0]["placement"], type="bar")
    assert nodes["customdata"] == ["A", "B", "C"]
    assert dict(zip(map(int, rows["text"]), rows["y"], strict=True)) == dict(enumerate([2, 0] * 6))


def test_with_too_many_regions_each_node_shows_its_own(draw, make_model, make_trace):
    model = make_model(num_experts=48, num_layers=2)
    plan = whole_experts(model, "mesh:6x8", range(48))
    # In layer 1, expert e is cut evenly over the five nodes from e on.
    tiles = sum(np.roll(np.eye(48, dtype=int), shift, axis=1) for shift in range(5))
    plan = replace(plan, layers={0: plan.layers[0], 1: Shards.from_tiles(tiles, np.arange(48), 100, 500)})
    page, _ = draw(plan, make_trace(model))
    assert "Node 9 holds 100.0% of expert 9" in traces(page.views[0]["placement"], name="0")[0]["hovertext"]
    (matrix,) = page.views[1]["placement"]["data"]
    assert matrix["z"][matrix["y"].index("46")] == [20] * 3 + [None] * 43 + [20] * 2


def test_co_activation_is_relative_to_chance_and_in_the_order_of_seats(draw, make_model):
    model = make_model()
    trace = placer.Trace(np.tile([[[0, 3]], [[2, 1]]], (50, 2, 1)), model=model)
    page, _ = draw(whole_experts(model, "mesh:1x2", [0, 1, 1, 0]), trace)
    (matrix,) = page.views[0]["co-activation"]["data"]
    # Each of two pairs has half of the tokens, and by chance each of six would have a sixth.
    assert matrix["x"] == matrix["y"] == ["0", "3", "1", "2"]
    assert matrix["z"] == [[None, 3, 0, 0], [3, None, 0, 0], [0, 0, None, 3], [0, 0, 3, None]]


def test_co_activation_agrees_with_inspect(draw, solved):
    plan, trace = solved
    (matrix,) = draw(plan, trace)[0].views[1]["co-activation"]["data"]
    pair = placer.inspect(trace).workloads[0].layers[0].pair
    first, second = (matrix["x"].index(str(expert)) for expert in pair.experts)
    assert matrix["z"][first][second] == pytest.approx(pair.lift, abs=0.005)


def test_loads_show_no_made_up_co_activation(draw, solved):
    plan, _ = solved
    page, _ = draw(plan, Loads(np.arange(100, 132).reshape(1, 2, 16), (1, 2)))
    assert "co-activation" not in page.charts
    assert "generated tokens" in page.figures["comparison"]["layout"]["title"]["text"]


def test_the_search_is_drawn_from_the_plans_record(draw, solved):
    plan, trace = solved
    figure = draw(plan, trace, options=placer.Options(accounting="hd-moe"))[0].figures["search"]
    drawn = map(Stage, figure["layout"]["yaxis"]["ticktext"], figure["data"][0]["x"])
    assert tuple(drawn) == plan.evidence.stages
    assert "physical accounting" in figure["layout"]["title"]["text"]
    assert "no record of a search" in draw(replace(plan, evidence=None), trace)[0].text


def test_the_best_baseline_comes_before_unless_another_is_named(draw, solved):
    page, scored = draw(*solved)
    best = min(scored.baselines, key=lambda row: row.total_us)
    assert best.name != "ep"
    assert best.label in page.views[1]["load"]["layout"]["annotations"][0]["text"]
    assert "EP, contiguous" in draw(*solved, before="ep")[0].views[1]["load"]["layout"]["annotations"][0]["text"]


def test_a_single_node_has_no_links(draw, make_model):
    model = make_model()
    page, _ = draw(whole_experts(model, "mesh:1x1", [0] * 4), always(model, 0, 1))
    assert plan_loads(page.views[0]) == ([12], {})


def test_dropped_choices_are_no_load(draw, make_model):
    model = make_model(num_experts=2, top_k=1)
    # A group of six tokens has three places in each expert.
    options = placer.Options(batch=6, capacity_factor=1, group_size=6)
    page, _ = draw(whole_experts(model, "mesh:1x2", [0, 1]), always(model, 0), options=options)
    assert plan_loads(page.views[0])[0] == [3, 0]
    assert "50.0% of the choices" in page.text


def test_replicas_share_their_experts_tokens(draw):
    plan = placer.ReplicaPlan(dict.fromkeys(range(2), np.array([[0, 1], [0, 2]])))
    steps = Loads(np.tile([[[4, 6, 0], [0, 0, 0]]], (4, 1, 1)))
    page, scored = draw(plan, steps)
    # Rank 0 has 2 + 6 tokens and rank 1 has 2, against a mean of 5. The idle layer is not offered.
    assert list(page.views) == [0]
    assert plan_loads(page.views[0]) == ([1.6, 0.4], {})
    assert scored.plan.balance == pytest.approx(1.6)
    single, copies = page.views[0]["placement"]["data"]
    assert (single["x"], single["text"], single["y"]) == ([0, 1], ["1", "2"], [1.2, 0])
    assert (copies["x"], copies["text"], copies["base"], copies["y"]) == ([0, 1], ["0", "0"], [1.2, 0], [0.4, 0.4])


def test_a_clusters_links_are_priced_by_kind(draw, make_model):
    model = make_model(top_k=1)
    cluster = placer.Cluster(gpus_per_server=2, tflops=3, memory_bandwidth=1e7, link_bandwidth=4, network_bandwidth=1)
    plan = placer.ReplicaPlan({0: np.arange(4)[:, None]}, model, cluster, placer.ReplicaOptions(batch=8))
    nodes, wires = plan_loads(draw(plan, always(model, 0))[0].views[0])
    # Two tokens start on each rank. Ranks 2 and 3 send theirs to 0 and 1, for 4 us each; 1 passes four on, for 1 us.
    assert nodes == [8, 0, 0, 0]
    assert [wires[f"Rank {rank} and its server"] for rank in range(4)] == [4, 4, 0, 0]
    assert [wires[f"Rank {rank} and the network"] for rank in range(4)] == [8, 8, 8, 8]


@pytest.mark.parametrize("cluster", [None, "h100-cluster"])
@pytest.mark.parametrize("dispatch", ["even", "nearest"])
def test_the_figures_for_replicas_are_evaluates(draw, solved, cluster, dispatch):
    trace, options = solved[1], placer.ReplicaOptions(effort="quick", dispatch=dispatch, batch=4096)
    plan = placer.solve_replicas(trace, ranks=6, slots=24, cluster=cluster, options=options, jobs=1).plan
    page, returned = draw(plan, trace)
    scored = placer.evaluate_replicas(plan, trace, jobs=1)
    assert returned == scored
    rows = [scored.plan, *scored.baselines]
    assert traces(page.figures["comparison"], type="scatter")[0]["x"] == [row.total_us or row.balance for row in rows]
    for row in rows:
        (line,) = traces(page.figures["layers"], name=row.label)
        assert dict(zip(line["x"], line["y"], strict=True)) == row.objective_by_layer
    if not cluster:
        assert f"{scored.plan.objective_by_layer[1]:.3f}" in page.views[1]["load"]["layout"]["annotations"][1]["text"]


def test_totals_are_drawn_as_sampled_batches_and_marked_in_sample(draw):
    totals = Loads(np.arange(1000, 17000, 1000).reshape(1, 1, 16))
    plan = placer.solve_replicas(totals, ranks=4, slots=20, options=placer.ReplicaOptions(effort="quick"), jobs=1).plan
    page, scored = draw(plan, totals)
    assert traces(page.figures["comparison"], type="scatter")[0]["x"][0] == scored.plan.batch_balance
    assert "IN-SAMPLE totals" in page.figures["comparison"]["layout"]["title"]["text"]


def test_a_runtimes_own_file_is_drawn(placer_command, solved):
    placer.write_trace(solved[1], "chat.npz")
    slots = [*range(15, -1, -1), 3, 2, 1, 0]
    Path("location.json").write_text(json.dumps({"physical_to_logical_map": [slots] * 3}))
    placer_command("report", "location.json", "chat.npz", "--ranks", 4, "-o", "report.html")
    page = Report("report.html")
    copies = page.views[2]["placement"]["data"][1]
    assert sorted(zip(copies["x"], map(int, copies["text"]), strict=True)) == [
        (2, 1),
        (2, 2),
        (2, 3),
        (3, 0),
        (3, 0),
        (3, 1),
        (3, 2),
        (3, 3),
    ]
    assert "lists no inputs" in page.text


def test_names_stay_text(draw, make_model, make_trace):
    model = make_model()
    model = placer.Model(**{name: getattr(model, name) for name in model.__struct_fields__} | {"name": HOSTILE})
    inputs = [make_trace(model, name="<i>\udcff.npz"), make_trace(model, seed=1, name="<u>.npz")]
    page, _ = draw(whole_experts(model, "mesh:1x2", [0, 0, 1, 1]), inputs)
    assert HOSTILE in page.text
    assert "<img" not in page.markup
    assert page.figures["workloads"]["layout"]["yaxis"]["ticktext"] == [r"&lt;i&gt;\udcff.npz", "&lt;u&gt;.npz"]


def test_the_command_follows_the_options_and_repeats_its_bytes(placer_command, solved):
    placer.write_plan(solved[0], "plan.json")
    placer.write_trace(solved[1], "chat.npz")
    common = ("plan.json", Path("chat.npz").resolve(), "--accounting", "hd-moe", "--layers", 2)
    assert placer_command("report", *common, "-o", "one.html", "--jobs", 1).stdout == "Wrote one.html\n"
    printed = placer_command("report", *common, "-o", "two.html", "--jobs", 2, "--json").stdout
    assert json.loads(printed).items() <= json.loads(placer_command("evaluate", *common, "--json").stdout).items()
    assert Path("one.html").read_bytes() == Path("two.html").read_bytes()
    page = Report("one.html")
    assert list(page.views) == [2]
    assert "Accounting: hd-moe" in page.text
    assert str(Path.cwd()) not in page.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("plan.json -o old.html", "add the INPUT"),
        ("plan.json chat.npz -o plan.json", "also an input"),
        ("plan.json chat.npz -o figure.png", "End its name in .html"),
        ("plan.json chat.npz -o missing/report.html", "no folder"),
        ("plan.json chat.npz -o old.html --before eplb", "Choose from tp, ep"),
        ("plan.json chat.npz -o old.html --ranks 4", "--ranks is for replicas"),
        ("plan.json sample -o old.html", "does not match tiny"),
        ("chat.npz plan.json -o old.html", "chat.npz"),
    ],
)
def test_bad_usage_loses_nothing(placer_command, solved, arguments, message):
    placer.write_plan(solved[0], "plan.json")
    placer.write_trace(solved[1], "chat.npz")
    Path("old.html").write_text("old")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in placer_command("report", *arguments.split(), status=2).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_settings_of_the_other_kind_are_refused(draw, solved):
    with pytest.raises(placer.InputError, match="places shards"):
        draw(*solved, options=placer.ReplicaOptions())
    with pytest.raises(placer.InputError, match="places replicas"):
        draw(placer.ReplicaPlan({1: np.arange(16).reshape(4, 4)}), solved[1], hardware=placer.Hardware())


def test_too_large_a_page_is_refused():
    # 1,024 experts on 1,024 nodes are two matrices of a million cells.
    require_drawable(95, 1024, 1024)
    with pytest.raises(placer.InputError, match="at most 95 of them with --layers"):
        require_drawable(96, 1024, 1024)
