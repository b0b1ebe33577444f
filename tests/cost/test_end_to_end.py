import pytest
from msgspec.structs import asdict

import placer
from placer.core.body import Attention, Body
from placer.cost.end_to_end import Machine, kv_bytes, rest_of_step

ATTENTION = {"weights": 1_000_000, "heads": 4, "kv_heads": 4, "cached_values": 500, "flops": 1, "decode_flops": 2000}
BODY = Body(
    attention=(Attention(num_layers=2, **ATTENTION), Attention(num_layers=1, window=10, **ATTENTION)),
    vocabulary=2000,
    shared_width=100,
    dense_width=1000,
)
# In a microsecond, a node does 10^6 operations and reads 10^6 bytes, and a link carries 10^3.
HARDWARE = placer.Hardware(topology="mesh:2x2", tflops=1, memory_bandwidth=1000, link_bandwidth=1, hop_latency=500)


@pytest.fixture
def model(make_model):
    return make_model(num_layers=3, moe_layers=(1, 2), body=BODY)


def test_an_accelerators_step_matches_one_worked_by_hand(model):
    machine = Machine.accelerator(HARDWARE, model.hidden, batch=8)
    # Three quarters of 8 tokens of 1,000 values, 2 bytes each way, and 2 hops each way.
    assert machine.exchange_us == 24 + 2
    # A million weights take 8 x 2 / 4 us of arithmetic, which hides the 0.5 us of reading them.
    assert asdict(rest_of_step(model, machine, batch=8, context=100)) == pytest.approx({
        "attention_us": 3 * 4 + 3 * 26,
        "kv_us": 8 * (2 * 100 + 10) * 2000 / 4e6,
        "shared_experts_us": 2 * (0.3 + 0.004) * 4 + 2 * 26,
        "dense_layers_us": 3 * 4 + 26,
        "output_us": 2 * 4 + 26,
    })  # fmt: skip
    assert kv_bytes(model, batch=8, context=100) == 8 * 210 * 500 * 2


def test_each_gpu_reads_all_weights_and_its_own_sequences_cache(model):
    cluster = placer.Cluster(gpus_per_server=4, tflops=1000, memory_bandwidth=1, link_bandwidth=1, network_bandwidth=1)
    # Five sequences on four GPUs leave two on the busiest.
    rest = rest_of_step(model, Machine.gpus(cluster, num_ranks=4, batch=5), batch=5, context=100)
    assert rest.attention_us == pytest.approx(3e6 * 2 / 1e3)
    assert rest.kv_us == pytest.approx(2 * 210 * 500 * 2 / 1e3)


def test_layers_that_were_not_scored_count_as_average(model, make_trace):
    options = placer.Options(batch=8, layers=(1,), strategy="tp")
    evaluation = placer.solve(make_trace(model), hardware=HARDWARE, options=options).evaluation
    plan, gated, *_ = placer.end_to_end(evaluation, 100, {"Gated": 1.0}).rows
    rest_us = 90 + 0.84 + 54.432 + 38 + 34
    assert plan.between_tokens_us == pytest.approx(2 * evaluation.plan.total_us + rest_us)
    assert (gated.label, gated.tokens_per_second) == ("Gated", pytest.approx(8e6 / (2 + rest_us)))


def test_replicas_need_a_cluster(model, make_trace):
    def evaluation(cluster):
        options = placer.ReplicaOptions(batch=16, effort="quick")
        return placer.solve_replicas(make_trace(model), 2, 4, cluster=cluster, options=options).evaluation

    timed = evaluation(
        placer.Cluster(gpus_per_server=2, tflops=1, memory_bandwidth=1, link_bandwidth=1, network_bandwidth=1)
    )
    assert placer.end_to_end(timed, 100).rows[0].moe_us == pytest.approx(2 * timed.plan.total_us)
    with pytest.raises(placer.InputError, match="Give --hardware, such as"):
        placer.end_to_end(evaluation(None), 100)


@pytest.mark.parametrize(
    ("body", "phase", "context", "message"),
    [
        (None, "decode", 100, "attention are unknown"),
        (BODY, "prefill", 100, "--phase"),
        (BODY, "decode", 0, "--context"),
    ],
)
def test_what_cannot_be_timed_is_refused(make_model, make_trace, body, phase, context, message):
    options = placer.Options(batch=8, strategy="tp", phase=phase)
    evaluation = placer.solve(make_trace(make_model(body=body)), hardware=HARDWARE, options=options).evaluation
    with pytest.raises(placer.InputError, match=message):
        placer.end_to_end(evaluation, context)
