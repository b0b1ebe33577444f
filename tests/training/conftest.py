import pytest

from placer import Cluster, MeshOptions
from placer.core.body import Attention, Body
from placer.training.run import Run


@pytest.fixture(scope="session")
def make_run(make_model):
    """Round numbers: two layers with 1e6 attention weights and four experts of 1.5e6 each, and a tied output of 1e6.

    Servers have two GPUs of 1 TFLOPS, joined at 10 GB/s, with 1 GB/s between servers and no latency.
    """

    def make(ranks, model=None, cluster=None, **options):
        attention = Attention(
            num_layers=2, weights=10**6, heads=4, kv_heads=2, cached_values=500, flops=4000, decode_flops=4000
        )
        sizes = {"body": Body(attention=(attention,), vocabulary=1000, tied_embeddings=True)} | (model or {})
        speeds = {
            "gpus_per_server": 2, "tflops": 1, "memory_bandwidth": 1000, "link_bandwidth": 10, "network_bandwidth": 1,
            "gpu_memory": 10, "link_latency": 0, "network_latency": 0,
        } | (cluster or {})  # fmt: skip
        options = {"sequence_length": 1000, "efficiency": 1} | options
        return Run.of(make_model(**sizes), Cluster(**speeds), ranks, MeshOptions(**options))

    return make
