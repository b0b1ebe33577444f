"""One round of Node Balance, written out for PuLP and solved by HiGHS."""

from collections.abc import Iterable
from typing import Any

import highspy
import numpy as np
import pulp

from ..core.arrays import Bools, Floats, Ints


def _weighted_sum(variables: Iterable[Any], weights: Floats) -> Any:
    """PuLP 3 and 4 share no constructor from pairs, and multiplying each variable is several times slower."""
    total = pulp.lpSum([])
    for variable, weight in zip(variables, weights.tolist(), strict=True):
        total[variable] = weight
    return total


def solve_program(scenarios_us: Floats, price_us: Floats, candidates: Bools, sizes: Ints, room: Floats) -> Floats:
    """Shares [experts, regions] among `candidates`, with at most `room` [regions] experts in a region."""
    unit_us = scenarios_us.sum(axis=1).mean() / sizes.sum()
    program = pulp.LpProblem("node_balance")
    experts, regions = np.nonzero(candidates)
    shares = np.empty(len(experts), object)
    shares[:] = [program.add_variable(f"share{pair}", 0, 1) for pair in range(len(experts))]
    slowest = [program.add_variable(f"slowest{scenario}", 0) for scenario in range(len(scenarios_us))]
    program += _weighted_sum(shares, price_us[candidates] / unit_us) + pulp.lpSum(slowest) / len(slowest)
    for expert in range(len(candidates)):
        program += pulp.lpSum(list(shares[experts == expert])) == 1
    for region, size in enumerate(sizes):
        mine = regions == region
        if room[region] < mine.sum():
            program += pulp.lpSum(list(shares[mine])) <= float(room[region])
        for variable, times in zip(slowest, scenarios_us[:, experts[mine]] / size / unit_us, strict=True):
            program += _weighted_sum([*shares[mine], variable], np.append(times, -1)) <= 0
    program.solve(pulp.HiGHS(msg=False, threads=1))
    if (status := program.solverModel.getModelStatus()) != highspy.HighsModelStatus.kOptimal:
        raise RuntimeError(f"Node Balance ended with {status}")
    solution = np.zeros(candidates.shape)
    solution[candidates] = [share.value() for share in shares]
    return np.where(solution > 1e-7, solution, 0.0)
