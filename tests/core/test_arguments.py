import pickle
from pathlib import Path, PurePath

import numpy as np
import pytest

import placer

ONE_LAYER = placer.Options(layers=(0,), strategy="ep")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: placer.solve(np.zeros((9, 24, 8), int)), "`traces` is a value of type ndarray, but must be Trace"),
        (lambda: placer.solve(["sample", 3]), "`traces` holds 3, but"),
        (lambda: placer.solve("sample", ONE_LAYER), "`model` is a value of type Options, but must be Model, str or"),
        (lambda: placer.solve("sample", options={"batch": 1}), "`options` is a value of type dict, but must be Opt"),
        (lambda: placer.solve("sample", jobs=1.5), "`jobs` is 1.5, but must be a whole number"),
        (lambda: placer.solve("sample", on_progress=True), "`on_progress` is True, but must be a function"),
        (lambda: placer.solve_replicas("sample", "8", 40), "`ranks` is '8'"),
        (lambda: placer.solve_replicas("sample", 8, 40, options=ONE_LAYER), "must be ReplicaOptions"),
        (lambda: placer.write_trace("trace.npz", placer.read_trace("sample")), "`trace` is 'trace.npz'"),
        (lambda: placer.check("plan.json", "sample", resolve="no"), "`resolve` is 'no', but must be True or False"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(call, message):
    with pytest.raises(placer.InputError, match=message):
        call()


def test_an_unknown_argument_gets_the_known_ones():
    with pytest.raises(TypeError, match=r"solve\(traces, model, hardware, options, .*'effort'"):
        placer.solve("sample", effort="quick")


def test_one_input_or_many_may_be_named_in_any_way(tmp_path):
    path = tmp_path / "trace.npz"
    placer.write_trace(placer.read_trace("sample-scores"), path)
    for inputs in (str(path), path, PurePath(path), [path], tmp_path.glob("*.npz"), placer.read_trace(path)):
        assert [each.tokens for each in placer.inspect(inputs).workloads] == [2039]


def test_one_pattern_is_not_taken_for_a_list_of_letters(tmp_path):
    """Its `*` alone would exclude everything."""
    samples = Path(__file__).parents[2] / "data/samples"
    done = placer.batch(samples, tmp_path, exclude="*scores*", dry_run=True)
    assert [job.input for job in done.summary.jobs] == ["granite.npz"]


def test_functions_can_be_sent_to_other_processes():
    assert pickle.loads(pickle.dumps(placer.solve)) is placer.solve


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        (placer.Hardware, "link_bandwidth", "50GB"),
        (placer.Hardware, "tile", 6.5),
        (placer.ReplicaOptions, "layers", 0),  # It would pass for no choice of layers.
        (placer.ReplicaOptions, "layers", "0-3"),
        (placer.Options, "layers", 0),
        (placer.Recipe, "ranks", "8"),
        (placer.ReplicaOptions, "seed", True),  # No plan with it could be read.
        (placer.Policies, "migrate", "no"),
        (placer.Trace, "topk_ids", [[[0, 1]]]),
    ],
)
def test_a_field_of_the_wrong_type_is_named(kind, field, value):
    with pytest.raises(placer.InputError, match=f"{kind.__name__}: `{field}` is"):
        kind(**{field: value})


def test_a_plan_made_with_numpy_numbers_and_a_range_can_be_written(tmp_path):
    options = placer.ReplicaOptions(layers=range(2), batch=np.int64(64), weights=np.ones(1), effort="quick")
    placer.write_plan(placer.solve_replicas("sample", np.int64(4), 32.0, options=options).plan, tmp_path / "plan.json")
    written = placer.read_plan(tmp_path / "plan.json").options
    assert (written.layers, written.batch, written.weights) == ((0, 1), 64, (1.0,))
