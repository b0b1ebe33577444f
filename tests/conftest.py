import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import settings

from placer import Model, Trace
from placer_cli.main import main

# No deadline: the first example of a property may have to compile a kernel.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def make_model():
    """A model whose one token takes 1 us on a 1 TFLOPS node under `hd-moe`, with 1,000-byte messages."""

    def make(**changes):
        sizes = {"hidden": 1000, "width": 500, "num_experts": 4, "top_k": 2, "num_layers": 2} | changes
        return Model(name="tiny", **{"moe_layers": tuple(range(sizes["num_layers"]))} | sizes)

    return make


@pytest.fixture(scope="session")
def make_trace():
    """Generated routing in which expert e is chosen in proportion to about 1 / (e + 1) ** skew."""

    def make(model, tokens=1000, skew=0.7, seed=0, **fields):
        noise = np.random.default_rng(seed).gumbel(size=(tokens, len(model.moe_layers), model.num_experts))
        ids = np.argsort(skew * np.log1p(np.arange(model.num_experts)) - noise, axis=2)[..., : model.top_k]
        return Trace(ids, **{"layer_ids": model.moe_layers, "model": model} | fields)

    return make


@pytest.fixture
def placer_command(tmp_path, monkeypatch):
    """Run `placer` in an empty folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
