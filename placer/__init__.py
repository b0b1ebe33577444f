"""Decide where the experts of a mixture-of-experts model live.

Names load on first use, so that importing one part of the package does not cost all of it. Functions check their
arguments' types here, at the edge, and not when the package's parts call each other.
"""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core.errors import InputError as InputError
from .core.version import VERSION

if TYPE_CHECKING:
    from .checkpoints.permute import permute as permute
    from .checkpoints.record import record as record
    from .core.cluster import Cluster as Cluster
    from .core.hardware import Hardware as Hardware
    from .core.loads import Loads as Loads
    from .core.model import Model as Model
    from .core.options import Options as Options
    from .core.plan import Plan as Plan
    from .core.policies import Gating as Gating
    from .core.policies import Policies as Policies
    from .core.replicas import ReplicaOptions as ReplicaOptions
    from .core.replicas import ReplicaPlan as ReplicaPlan
    from .core.trace import Trace as Trace
    from .formats.hardware import read_cluster as read_cluster
    from .formats.hardware import read_hardware as read_hardware
    from .formats.models import read_model as read_model
    from .formats.plans import read_plan as read_plan
    from .formats.plans import write_plan as write_plan
    from .formats.summary import read_summary as read_summary
    from .formats.traces import write_trace as write_trace
    from .formats.workloads import read_trace as read_trace
    from .formats.workloads import read_workload as read_workload
    from .jobs.batch import batch as batch
    from .jobs.check.gate import check as check
    from .jobs.drop_rates import DropOptions as DropOptions
    from .jobs.end_to_end import end_to_end as end_to_end
    from .jobs.evaluate import evaluate as evaluate
    from .jobs.export import export as export
    from .jobs.fidelity import fidelity as fidelity
    from .jobs.inspect import inspect as inspect
    from .jobs.mesh.plan import plan_mesh as plan_mesh
    from .jobs.mesh.write import write_mesh as write_mesh
    from .jobs.policies.evaluate import evaluate_policies as evaluate_policies
    from .jobs.recipe import Recipe as Recipe
    from .jobs.replicas.evaluate import evaluate_replicas as evaluate_replicas
    from .jobs.replicas.solve import solve_replicas as solve_replicas
    from .jobs.report import write_report as write_report
    from .jobs.solve import solve as solve
    from .jobs.tune import tune as tune
    from .training.mesh import Mesh as Mesh
    from .training.options import MeshOptions as MeshOptions

__version__ = VERSION

_MODULES = {
    "permute": "checkpoints.permute",
    "record": "checkpoints.record",
    "Cluster": "core.cluster",
    "Hardware": "core.hardware",
    "Loads": "core.loads",
    "Model": "core.model",
    "Options": "core.options",
    "Plan": "core.plan",
    "Gating": "core.policies",
    "Policies": "core.policies",
    "ReplicaOptions": "core.replicas",
    "ReplicaPlan": "core.replicas",
    "Trace": "core.trace",
    "read_cluster": "formats.hardware",
    "read_hardware": "formats.hardware",
    "read_model": "formats.models",
    "read_plan": "formats.plans",
    "write_plan": "formats.plans",
    "read_summary": "formats.summary",
    "write_trace": "formats.traces",
    "read_trace": "formats.workloads",
    "read_workload": "formats.workloads",
    "batch": "jobs.batch",
    "check": "jobs.check.gate",
    "DropOptions": "jobs.drop_rates",
    "end_to_end": "jobs.end_to_end",
    "evaluate": "jobs.evaluate",
    "export": "jobs.export",
    "fidelity": "jobs.fidelity",
    "inspect": "jobs.inspect",
    "plan_mesh": "jobs.mesh.plan",
    "write_mesh": "jobs.mesh.write",
    "evaluate_policies": "jobs.policies.evaluate",
    "Recipe": "jobs.recipe",
    "evaluate_replicas": "jobs.replicas.evaluate",
    "solve_replicas": "jobs.replicas.solve",
    "write_report": "jobs.report",
    "solve": "jobs.solve",
    "tune": "jobs.tune",
    "Mesh": "training.mesh",
    "MeshOptions": "training.options",
}

if not TYPE_CHECKING:
    __all__ = ["InputError", *_MODULES]

    # A subpackage takes its name here when first imported. Get that over with, to free `solve` for the function.
    import_module(".solve", __name__)
    del globals()["solve"]

    @cache
    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .core.arguments import checked

        found = getattr(import_module(f".{_MODULES[name]}", __name__), name)
        if not isinstance(found, type):
            found = checked(found)
            found.__module__ = __name__  # Where pickle must look for it.
        return found

    def __dir__() -> list[str]:
        return __all__
