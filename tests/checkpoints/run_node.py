"""One process of test_runtime.py: `python run_node.py FOLDER NODE NODES` runs every case saved in FOLDER."""

import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

import placer
from placer.checkpoints.runtime import ShardedExperts


def run(case, node):
    try:
        plan = placer.read_plan(case["plan"])
        experts = ShardedExperts(case["checkpoint"], plan, case["layer"], meeting=case["meeting"], dtype=case["dtype"])
    except placer.InputError as error:
        return {"error": str(error)}
    mine = case["homes"] == node
    picks = None if case["picks"] is None else case["picks"][mine]
    output = experts(case["tokens"][mine], case["ids"][mine], case["weights"][mine], picks)
    matrices = [matrix for _, columns in experts.shards for matrix in (columns.gate, columns.up, columns.down)]
    storages = {matrix.untyped_storage().data_ptr(): matrix.untyped_storage().nbytes() for matrix in matrices}
    return {"output": output, "dispatched": experts.dispatched, "held_bytes": sum(storages.values())}


if __name__ == "__main__":
    folder, node, num_nodes = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    torch.set_num_threads(1)
    store = (folder / "store").as_uri()
    dist.init_process_group("gloo", init_method=store, rank=node, world_size=num_nodes, timeout=timedelta(minutes=3))
    cases = torch.load(folder / "cases.pt")
    torch.save({name: run(case, node) for name, case in cases.items()}, folder / f"node-{node}.pt")
    dist.destroy_process_group()
