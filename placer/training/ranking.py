"""Every valid mesh with its best micro-batch, fastest first."""

from collections.abc import Mapping, Sequence
from typing import get_args

from msgspec import Struct

from ..core.arithmetic import divisors
from ..core.errors import InputError
from .choices import Recompute
from .memory import Memory, memory
from .mesh import Mesh
from .options import MAX_MICRO_BATCH
from .rules import broken_rules, distance, possible_meshes
from .run import Run
from .shares import Balance, Share
from .timing import StepModel, StepTime

_NEAREST = 3


class Candidate(Struct, frozen=True, kw_only=True):
    """A mesh and how to run it. `micro_batch` is sequences per pass and data-parallel rank."""

    mesh: Mesh
    micro_batch: int
    accumulation: int
    recompute: Recompute
    fits: bool
    balance: float
    seconds: StepTime
    memory_gb: Memory


def valid_meshes(run: Run) -> list[Mesh]:
    meshes = [mesh for mesh in possible_meshes(run) if not broken_rules(mesh, run)]
    if not meshes:
        # Plain replicas suit every framework and model, so only the batch can be at fault.
        at_once = run.num_ranks * (run.options.micro_batch or 1)
        next_batch = run.global_batch + -run.global_batch % at_once
        raise InputError(
            f"no valid mesh of {run.num_ranks} ranks can share out a batch of {run.global_batch} sequences. "
            f"Give a --global-batch that is a multiple of {at_once}, such as {next_batch}"
        )
    return meshes


def require_valid(mesh: Mesh, run: Run) -> None:
    """Refuse a mesh with the rules that it breaks, and the nearest valid meshes."""
    if broken := broken_rules(mesh, run):
        # The sort is stable, so of equally near ones the fastest come first.
        ranked = sorted(rank(valid_meshes(run), run, {}), key=lambda each: round(distance(mesh, each.mesh), 9))
        nearest = ranked[:_NEAREST]
        if not any(each.fits for each in nearest):
            nearest += [each for each in ranked if each.fits][:1]
        rules = "".join(f"\n  {rule}." for rule in broken)
        others = "".join(
            f"\n  --mesh {each.mesh}  ({each.memory_gb.total:,.1f} GB a GPU{'' if each.fits else ', does not fit'})"
            for each in nearest
        )
        raise InputError(f"the mesh {mesh} (dp_replicate,fsdp,tp,ep) is not valid.{rules}\nNearest valid:{others}")


def rank(meshes: Sequence[Mesh], run: Run, balances: Mapping[int, Balance]) -> list[Candidate]:
    """Those that fit come first. `balances` is by EP size; without one, tokens spread evenly."""
    candidates = [_best_way(mesh, run, balances.get(mesh.ep, Balance())) for mesh in meshes]
    return sorted(candidates, key=lambda each: (not each.fits, each.seconds.total, each.memory_gb.total))


def _best_way(mesh: Mesh, run: Run, balance: Balance) -> Candidate:
    """The fastest micro-batch and recomputation that fit, or else those that need the least memory."""
    options, share, per_rank = run.options, Share.of(mesh, run), run.global_batch // mesh.dp_size
    step = StepModel.of(mesh, run, share, balance.mean)
    sizes = [options.micro_batch] if options.micro_batch else divisors(per_rank)
    ways = []
    for recompute in [options.recompute] if options.recompute else get_args(Recompute):
        full = recompute == "full"
        # Fewer passes are never slower, so the largest micro-batch that fits is the best.
        size, needs = sizes[0], memory(mesh, run, share, balance, sizes[0], full)
        for larger in sizes[1:]:
            more = memory(mesh, run, share, balance, larger, full)
            if more.total > run.usable_gb or larger > MAX_MICRO_BATCH:
                break
            size, needs = larger, more
        ways.append(
            Candidate(
                mesh=mesh, micro_batch=size, accumulation=per_rank // size, recompute=recompute,
                fits=needs.total <= run.usable_gb, balance=balance.mean, seconds=step.time(size, full), memory_gb=needs,
            )
        )  # fmt: skip
    return min(ways, key=lambda way: (not way.fits, way.seconds.total if way.fits else way.memory_gb.total))
