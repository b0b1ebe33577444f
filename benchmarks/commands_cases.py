"""The cases of commands.py: each a command line, and the same job through the API.

Each group starts with a small case. The others are about ten times the usual size in tokens, nodes or batch, where
usual is 100,000 tokens on 32 nodes in batches of 128. The dear solves are of two layers at `--effort quick`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import placer
from placer import Hardware, Options, Recipe, ReplicaOptions


@dataclass(frozen=True)
class Case:
    """`line` follows `placer`. `call` does the same, and is given the path to write to if the line has an `-o`."""

    name: str
    line: str
    call: Callable[..., object]

    @property
    def group(self):
        return self.name.split("/")[0]

    @property
    def output(self):
        return self.line.partition(" -o ")[2]


def _flags(**settings):
    spelled = {name: f"0-{value[-1]}" if name == "layers" else value for name, value in settings.items()}
    return "".join(f" --{name} {value}" for name, value in spelled.items())


def _shards(name, trace, topology, **options):
    def call(output):
        placer.write_plan(placer.solve(trace, None, Hardware(topology=topology), Options(**options)).plan, output)

    return Case(f"shards/{name}", f"solve {trace}{_flags(topology=topology, **options)} -o s-{name}.json", call)


def _replicas(name, trace, ranks, slots, hardware=None, **options):
    def call(output):
        placer.write_plan(
            placer.solve_replicas(trace, ranks, slots, None, hardware, ReplicaOptions(**options)).plan, output
        )

    flags = _flags(ranks=ranks, slots=slots, **({"hardware": hardware} if hardware else {}), **options)
    return Case(f"replicas/{name}", f"solve {trace}{flags} -o r-{name}.json", call)


def _scoring(command, function, *names):
    """A case for each plan, on the trace that it was solved for."""
    for name in names:
        plan, trace = f"{name}.json", _TRACE_OF[f"{name}.json"]
        group = f"{command}-{'shards' if name.startswith('s-') else 'replicas'}"
        page = f" -o {name}.html" * (command == "report")
        yield Case(f"{group}/{name[2:]}", f"{command} {plan} {trace}{page}", partial(function, plan, trace))


def _export(name, plan, target, output):
    return Case(
        f"export-{target}/{name}",
        f"export {plan} --to {target} --force -o {output}",
        partial(placer.export, plan, target, force=True),
    )


def _batch(name, folder, slots):
    recipes = [Recipe(ranks=5, slots=each, options=ReplicaOptions(effort="quick")) for each in slots]
    line = f"batch {folder} --ranks 5{''.join(f' --slots {each}' for each in slots)} --effort quick -o {name}-sweep"
    return Case(f"batch/{name}", line, lambda output: placer.batch(folder, output, recipes))


def _sweep_report(name):
    line = f"report {name}-sweep -o {name}-sweep.html"
    return Case(f"report-sweep/{name}", line, partial(placer.write_report, f"{name}-sweep"))


def _inspect(name, trace):
    return Case(f"inspect/{name}", f"inspect {trace}", partial(placer.inspect, trace))


def _record(name, text):
    def call(output):
        placer.write_trace(placer.record("tiny-model", text, scores=True), output)

    return Case(f"record/{name}", f"record tiny-model {text} --scores -o {name}-recorded.npz", call)


def _permute(name, size):
    model, plan = f"{size}-model", f"{size}-order.json"
    return Case(
        f"permute/{name}",
        f"permute {model} {plan} -o {size}-permuted",
        lambda output: placer.permute(model, plan, output),
    )


def _tune(name, trace):
    return Case(f"tune/{name}", f"tune s-small.json {trace}", partial(placer.tune, "s-small.json", trace))


def _fidelity(name, text):
    line = f"fidelity tiny-shards.json tiny-model {text} --compute 0.3 --traffic 0.3"
    settings = [placer.Gating(compute=0.3, traffic=0.3)]
    return Case(f"fidelity/{name}", line, lambda: placer.fidelity("tiny-shards.json", "tiny-model", text, settings))


def _mesh(name, trace, ranks):
    def call(output):
        placer.write_mesh(placer.plan_mesh(None, ranks, inputs=trace), output)

    return Case(f"mesh/{name}", f"mesh {trace} --ranks {ranks} -o {name}-mesh", call)


_DEAR = {"layers": (0, 1), "effort": "quick"}
_SOLVES = [
    _shards("small", "small.npz", "mesh:5x7"),
    _shards("batch-1", "small.npz", "mesh:5x7", batch=1),
    _shards("long", "long.npz", "mesh:5x7", effort="quick"),
    _shards("batch-4096", "long.npz", "mesh:5x7", batch=4096, **_DEAR),
    _shards("fat-tree", "wide.npz", "fat-tree:40", **_DEAR),
    _shards("1024-nodes", "wide.npz", "mesh:32x32", **_DEAR),
    _replicas("small", "small.npz", 5, 70),
    _replicas("batch-1", "small.npz", 5, 70, batch=1),
    _replicas("long", "long.npz", 35, 105, batch=4096),
    _replicas("wide", "wide.npz", 140, 280, effort="quick"),
    _replicas("1024-ranks", "wide.npz", 1024, 2048, "h100-cluster", servers=128, **_DEAR),
]
_TRACE_OF = {case.output: case.line.split()[1] for case in _SOLVES}
_SHARDS = ("s-small", "s-long", "s-batch-4096", "s-1024-nodes")
_REPLICAS = ("r-small", "r-long", "r-wide", "r-1024-ranks")

CASES = [
    *_SOLVES,
    *_scoring("evaluate", placer.evaluate, *_SHARDS),
    *_scoring("evaluate", placer.evaluate_replicas, *_REPLICAS),
    *_scoring("check", placer.check, *_SHARDS, *_REPLICAS),
    *_scoring("report", placer.write_report, *_SHARDS, *_REPLICAS),
    _export("small", "r-small.json", "sglang", "small-map.json"),
    _export("wide", "r-wide.json", "sglang", "wide-map.json"),
    _export("1024-ranks", "r-1024-ranks.json", "sglang", "1024-map.json"),
    _export("small", "s-small.json", "hd-moe", "small-hd-moe"),
    _export("1024-nodes", "s-1024-nodes.json", "hd-moe", "1024-hd-moe"),
    _batch("small", "4-traces", [70]),
    _batch("200-jobs", "100-traces", [60, 70]),
    _sweep_report("small"),
    _sweep_report("200-jobs"),
    _inspect("small", "small.npz"),
    _inspect("long", "long.npz"),
    _inspect("wide", "wide.npz"),
    _record("small", "short.txt"),
    _record("long", "long.txt"),
    _permute("small", "tiny"),
    _permute("1gb", "1gb"),
    _tune("small", "small.npz"),
    _tune("long", "scores.npz"),
    _fidelity("small", "short.txt"),
    _fidelity("long", "long.txt"),
    _mesh("small", "small.npz", 40),
    _mesh("1024-ranks", "wide.npz", 1024),
]
