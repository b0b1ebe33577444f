"""The chosen mesh as a folder of files."""

from pathlib import Path

from ...core.errors import InputError
from ...formats.folders import WriteFile, new_folder
from ...formats.meshes import encode_mesh, encode_torchtitan, encode_transformers
from ...formats.plans import encode_plan
from .plan import MeshPlan

ORDER_FILE = "expert-order.json"
_SETTINGS = {
    "transformers": ("transformers.json", encode_transformers),
    "torchtitan": ("torchtitan_mesh.py", encode_torchtitan),
}


def write_mesh(plan: MeshPlan, folder: str | Path) -> list[str]:
    """Write the chosen mesh into a new folder, whole or not at all. Returns the files' names."""
    with new_folder(folder, 0) as write:
        return write_files(plan, write)


def write_files(plan: MeshPlan, write: WriteFile) -> list[str]:
    if (chosen := plan.chosen) is None:
        raise InputError(f"there is no mesh to write. {advice(plan)}")
    files = {"mesh.json": encode_mesh(chosen, plan.run)}
    for name, encode in map(_SETTINGS.__getitem__, plan.run.options.frameworks):
        files[name] = encode(chosen, plan.run)
    if plan.order and plan.order.plan:
        files[ORDER_FILE] = b"".join(encode_plan(plan.order.plan))
    for name, content in files.items():
        write(Path(name), [content])
    return list(files)


def advice(plan: MeshPlan) -> str:
    """What to do when no mesh fits."""
    options, least = plan.run.options, min(plan.meshes, key=lambda each: each.memory_gb.total)
    fixes = {
        "more --ranks": True,
        "a shorter --sequence-length": least.memory_gb.activations > least.memory_gb.total - plan.run.usable_gb,
        "a smaller --micro-batch": least.micro_batch > 1,
        "--recompute full": options.recompute == "none",
        "--precision bf16": options.precision == "mixed",
        "--for torchtitan": options.framework != "torchtitan",
    }
    return (
        f"None fits in {plan.run.usable_gb:g} GB: the smallest, {least.mesh}, needs {least.memory_gb.total:,.1f} GB. "
        f"Try {', or '.join(fix for fix, helps in fixes.items() if helps)}"
    )
