"""The analytic model against the simulator, and the simulator's speed, on the sample trace."""

import time
from collections import defaultdict
from itertools import product

import numpy as np
from harness import print_header, print_row

import placer
from placer.cost.batches import Draw, Workload
from placer.cost.prices import Prices
from placer.cost.timing import Timer
from placer.cost.traffic import link_loads

TOPOLOGIES = ("mesh:4x8", "torus:4x8", "fat-tree:4")
LAYER = 11


def agreement(pairs):
    """Mean absolute error and R squared of (analytic, simulated) pairs."""
    analytic, simulated = np.transpose(pairs)
    r_squared = 1 - np.sum((analytic - simulated) ** 2) / np.sum((simulated - simulated.mean()) ** 2)
    return f"{np.abs(analytic / simulated - 1).mean():.1%}", f"{r_squared:.4f}"


def main():
    trace, rng = placer.read_trace("sample"), np.random.default_rng(0)
    workloads = [Workload(trace, np.arange(trace.num_tokens))]
    totals, traffic, speeds = defaultdict(list), defaultdict(list), []
    for topology, reduction, meeting in product(TOPOLOGIES, ("unicast", "tree"), ("home", "leader")):
        hardware = placer.Hardware(topology=topology, reduction=reduction, meeting=meeting)
        prices = Prices.of(trace.model, hardware)
        for strategy in ("placer", "tp", "ep"):
            options = placer.Options(strategy=strategy, layers=(LAYER,), effort="quick")
            shards = placer.solve(trace, hardware=hardware, options=options).plan.layers[LAYER]
            for batch in (16, 32, 64, 128, 256, 512):
                timer = Timer(Draw.of(workloads, 16, batch, prices.num_nodes, rng).layer(LAYER), prices)
                start = time.process_time()
                simulated = timer.simulate(shards)
                seconds, estimated = time.process_time() - start, timer.estimate(shards)
                for key in ((topology, reduction), ("All", "")):
                    totals[key].append((estimated.total_us.mean(), simulated.total_us.mean()))
                    traffic[key].append((estimated.traffic_us.mean(), simulated.traffic_us.mean()))
                if reduction == "unicast" and batch == 128:
                    loads, _ = link_loads(shards.columns(prices.num_nodes) > 0, shards.leaders, timer.batches, prices)
                    speeds.append(loads.sum() / seconds / 1e6)

    print_header("Topology", "Reduction", "Layer time: error", "R²", "Traffic alone: error", "R²")
    for key in sorted(totals, key=lambda key: key[0] == "All"):
        print_row(*key, *agreement(totals[key]), *agreement(traffic[key]))
    print(f"\nUnicast link crossings a second: {np.median(speeds):.0f} million (median), {min(speeds):.0f} at least")


if __name__ == "__main__":
    main()
