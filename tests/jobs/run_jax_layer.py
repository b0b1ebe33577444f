"""Run a GShard layer on JAX's CPU devices, sharded by an export, and print what happened as JSON.

The one argument is the loading code that `placer export` printed. JAX fixes its devices at start-up, so this is a
process of its own.
"""

import json
import sys

import jax
import jax.numpy as jnp
import numpy as np

HIDDEN, WIDTH = 16, 24


def gate(tokens, router, places):
    """GShard's top-2 gating. Returns each token's choices, and its weights [group, token, expert, place]."""
    weights, choices = jax.lax.top_k(jax.nn.softmax(tokens @ router), 2)
    combine, taken = 0, 0
    for rank in range(2):
        mask = jax.nn.one_hot(choices[..., rank], router.shape[1], dtype=int)
        place = taken + jnp.cumsum(mask, axis=1) - 1
        combine += (weights[..., rank, None] * mask)[..., None] * jax.nn.one_hot(place, places)
        taken += mask.sum(axis=1, keepdims=True)
    return choices, combine


def sharded_layer(tokens, router, w_in, w_out, order, sharding, places):
    def pinned(array, name):
        return jax.lax.with_sharding_constraint(array, sharding[name])

    combine = pinned(gate(tokens, router, places)[1][:, :, order], "dispatch_mask")
    dispatched = pinned(jnp.einsum("gsec,gsm->egcm", (combine > 0).astype(float), tokens), "dispatched_tokens")
    inner = jax.nn.relu(jnp.einsum("egcm,emh->egch", dispatched, w_in))
    outputs = pinned(jnp.einsum("egch,ehm->gecm", inner, w_out), "expert_outputs")
    return jnp.einsum("gsec,gecm->gsm", combine, outputs)


def run(layer, order, sharding, capacity, num_groups):
    rng, experts, places = np.random.default_rng(layer), len(order), capacity["places"]
    tokens, router, w_in, w_out = (
        rng.normal(size=shape).astype(np.float32) / 2
        for shape in [
            (num_groups, capacity["group_size"], HIDDEN), (HIDDEN, experts), (experts, HIDDEN, WIDTH),
            (experts, WIDTH, HIDDEN),
        ]
    )  # fmt: skip
    # The reference has every expert run on every token, on the host and in the original order.
    choices, combine = map(np.asarray, gate(tokens, router, places))
    every_output = np.maximum(tokens[:, None] @ w_in, 0) @ w_out
    expected = np.einsum("gse,gesm->gsm", combine.sum(axis=3), every_output)

    arrays = {"tokens": tokens, "expert_weights_in": w_in[order], "expert_weights_out": w_out[order]}
    tokens_on, in_on, out_on = (jax.device_put(array, sharding[name]) for name, array in arrays.items())
    compiled = jax.jit(lambda *args: sharded_layer(*args, order, sharding, places))
    compiled = compiled.lower(tokens_on, router, in_on, out_on).compile()

    def held(sharded, original):
        """Each device's experts, told by their weights."""
        shards = {shard.device: np.asarray(shard.data) for shard in sharded.addressable_shards}
        return [[int((original == each).all((1, 2)).argmax()) for each in shards[device]] for device in jax.devices()]

    return {
        "error": float(abs(compiled(tokens_on, router, in_on, out_on) - expected).max() / abs(expected).max()),
        "held": [held(in_on, w_in), held(out_on, w_out)],
        "all_to_alls": compiled.as_text().count(" all-to-all("),
        "choices": choices.tolist(),
        "served": (np.take_along_axis(combine.sum(axis=3), choices, axis=2) > 0).tolist(),
    }


if __name__ == "__main__":
    loaded = {}
    exec(sys.argv[1], loaded)
    shared = (loaded["sharding"], loaded["plan"]["capacity"], loaded["mesh"].size)
    print(json.dumps({layer: run(layer, order, *shared) for layer, order in loaded["order"].items()}))
