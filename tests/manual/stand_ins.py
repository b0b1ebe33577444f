"""Files for the manual's examples to run on. A file's name tells its format, and the example's model its sizes."""

import base64
import io
import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import placer

DATA = Path(__file__).parents[2] / "data"
SAMPLE_MODEL = "granite-3.1-1b-a400m"
STEPS = 32


def first_layers(model, count=1):
    return placer.read_model(model).moe_layers[:count]


@cache
def trace_of(model_name):
    """The sample, or for another model generated routing in which low ids are hot."""
    if model_name == SAMPLE_MODEL:
        return placer.read_trace("sample-scores")
    model = placer.read_model(model_name)
    noise = np.random.default_rng(0).gumbel(size=(1024, 1, model.num_experts))
    ids = np.argsort(0.7 * np.log1p(np.arange(model.num_experts)) - noise)[..., : model.top_k]
    return placer.Trace(np.repeat(ids, len(model.moe_layers), axis=1), model.moe_layers, model=model)


def decoder_ids(trace):
    """[tokens, decoder layers, top_k], with zeros for dense layers, as servers write them."""
    ids = np.zeros((trace.num_tokens, trace.model.num_layers, trace.top_k), np.int32)
    ids[:, trace.layers] = trace.topk_ids
    return ids


def step_counts(trace, width):
    """[steps, decoder layers, width]"""
    counts = np.zeros((STEPS, trace.model.num_layers, width), np.int64)
    for step, ids in enumerate(np.array_split(trace.topk_ids, STEPS)):
        np.add.at(counts[step], (np.array(trace.layers)[:, None], ids), 1)
    return counts


def write_counts(path, trace):
    """SGLang's dump as JSON, whatever the name: content decides, and a real .pt file would need PyTorch."""
    path.write_text(json.dumps({"logical_count": step_counts(trace, trace.model.num_experts).tolist()}))


def write_responses(path, trace):
    with path.open("w") as file:
        for sequence in np.array_split(decoder_ids(trace), 16):
            np.save(array := io.BytesIO(), sequence)
            print(json.dumps({"choices": [{"routed_experts": base64.b64encode(array.getvalue()).decode()}]}), file=file)


def write_statistics(folder, trace, width):
    counts = step_counts(trace, width)
    meta = {"num_experts": width, "num_experts_per_token": trace.top_k}
    (folder / "meta_info.json").write_text(json.dumps(meta))
    tensors = {f"{step}_{layer}": counts[step, layer] for step in range(STEPS) for layer in trace.layers}
    save_file(tensors, folder / "rank0.safetensors")


def write_checkpoint(folder, model_name):
    model = placer.read_model(model_name)
    folder.mkdir(exist_ok=True)
    shutil.copy(DATA / f"models/{model.name}.json", folder / "config.json")
    rows = np.arange(model.num_experts, dtype=np.float32)
    parts = {"gate.weight": rows.reshape(-1, 1), "experts.down_proj": rows.reshape(-1, 1, 1)}
    tensors = {f"model.layers.{layer}.mlp.{name}": part for layer in model.moe_layers for name, part in parts.items()}
    save_file(tensors, folder / "model.safetensors")


def write_config(path):
    """A model with as many experts as the one for which vLLM loads a placement."""
    config = json.loads((DATA / "models/deepseek-v3.json").read_text())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(config | {"n_routed_experts": 384, "num_hidden_layers": 6}))


@cache
def plan_of(model, ranks):
    """Replicas without spare slots on so many ranks, or else shards."""
    trace, quick = trace_of(model), {"layers": first_layers(model, 2), "effort": "quick"}
    if ranks:
        return placer.solve_replicas(trace, ranks, trace.model.num_experts, options=placer.ReplicaOptions(**quick)).plan
    return placer.solve(trace, hardware=placer.Hardware(topology="mesh:2x2"), options=placer.Options(**quick)).plan


def write(name, model, ranks=None, slots=None):
    """`ranks` are those of a placement, and `slots` those that a server with a load balancer counted."""
    path, trace = Path(name), trace_of(model)
    if path.parts[0] == "data":
        shutil.copytree(DATA / "samples", "data/samples", dirs_exist_ok=True)
    elif path.name == "sweep":
        options = placer.ReplicaOptions(layers=(0,), effort="quick")
        placer.batch(DATA / "samples", path, placer.Recipe(ranks=8, slots=40, options=options), jobs=1)
    elif path.name == "traces":
        path.mkdir()
        placer.write_trace(trace, path / "chat.npz")
    elif not path.suffix:
        path.mkdir(exist_ok=True)
        if "statistic" in name:
            write_statistics(path, trace, slots or trace.model.num_experts)
        else:
            write_counts(path / "counts.pt", trace)
    elif path.suffix == ".npz":
        placer.write_trace(trace, path)
    elif path.suffix == ".jsonl":
        write_responses(path, trace)
    elif path.suffix == ".yaml" or name.startswith("expert-"):
        placer.export(plan_of(model, ranks), "tensorrt-llm" if path.suffix == ".yaml" else "sglang", path, force=True)
    elif path.stem in ("plan", "new", "old", "deployed"):
        placer.write_plan(plan_of(model, ranks), path)
    elif name.endswith("trace.json"):
        path.write_text(json.dumps(dict(enumerate(decoder_ids(trace).swapaxes(0, 1).tolist()))))
    else:
        write_counts(path, trace)
