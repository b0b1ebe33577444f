"""The HDA-MoE paper's own method: a program on average loads, then a search over node coordinates.

It takes minutes a layer. Its limits are counts, where the paper's are clock times, so that it repeats.
"""

import warnings
from typing import Any

import numpy as np
import pulp
from scipy.optimize import linear_sum_assignment
from skopt import Optimizer
from skopt.space import Real
from skopt.utils import cook_estimator

from ...core.arrays import Floats
from ...core.choices import Effort
from ..assignment import Assignment, whole_tiles
from ..packing import pack
from ..problem import Layer
from ..refine import choose_leaders
from ..regions import Regions

LABEL = "Paper's method"

_MOST_GROUPS = 100
_RANDOM_MAPPINGS = 10
# By effort: branch-and-bound nodes, and mappings tried. The paper tries 70.
_LIMITS: dict[Effort, tuple[int, int]] = {"quick": (1, 12), "normal": (20, 70), "best": (500, 70)}


def assign(layer: Layer, effort: Effort) -> Assignment:
    branchings, num_mappings = _LIMITS[effort]
    prices, nodes = layer.prices, Regions.single_nodes(layer.prices.num_nodes)
    ep = Assignment.led_in_turn(nodes, pack(layer.mean_us, nodes.sizes, layer.budget, prices.num_tiles))
    shares = _balance_nodes(layer, ep, branchings)
    logical = ep if shares is None else Assignment.led_in_turn(nodes, whole_tiles(shares, prices.num_tiles))
    return choose_leaders(layer, layer.on_nodes(_balance_links(layer, logical, num_mappings)))


def _balance_nodes(layer: Layer, ep: Assignment, branchings: int) -> Floats | None:
    """Shares [experts, nodes] that minimise compute plus the busiest node's tokens, if the solver finds any."""
    num_experts, num_nodes = ep.tiles.shape
    tokens = np.sort(layer.check.batches.experts.reshape(-1, layer.batches.experts.shape[2]), axis=1)
    groups, counts = np.unique(tokens, axis=0, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    common, rare = order[:_MOST_GROUPS], order[_MOST_GROUPS:]
    # Rare groups get no variables of their own, and count once for each of their experts on a node.
    rare_counts = np.bincount(groups[rare].ravel(), np.repeat(counts[rare], groups.shape[1]), num_experts)
    # The paper's gamma: traffic time per token at the busiest node, calibrated on EP.
    ep_tokens = (ep.tiles > 0)[tokens].any(axis=1).sum(axis=0).max()
    token_us = layer.check.estimate(layer.cut(ep)).traffic_us.mean() / ep_tokens

    program, experts, nodes = pulp.LpProblem("paper"), range(num_experts), range(num_nodes)
    share = program.add_variable_matrix("share", (experts, nodes), 0, 1)
    holds = program.add_variable_matrix("holds", (experts, nodes), 0, 1, pulp.LpInteger)
    visits = program.add_variable_matrix("visits", (range(len(common)), nodes), 0, 1)
    compute, traffic = program.add_variable("compute", 0), program.add_variable("traffic", 0)
    program += compute + traffic
    for expert in experts:
        program += pulp.lpSum(share[expert]) == 1
    for node in nodes:
        for expert in experts:
            program += share[expert][node] <= holds[expert][node]
        for row, group in enumerate(groups[common]):
            for expert in group:
                program += holds[expert][node] <= visits[row][node]
        program += pulp.lpSum(row[node] for row in share) <= float(layer.budget[node] / layer.prices.num_tiles)
        program += _weighted(share, node, layer.mean_us) <= compute
        program += (
            _weighted(visits, node, token_us * counts[common]) + _weighted(holds, node, token_us * rare_counts)
            <= traffic
        )
    program.solve(pulp.HiGHS(msg=False, threads=1, gapRel=0.05, mip_max_nodes=branchings))
    if not program.solverModel.getSolution().value_valid:
        return None
    shares = np.array([[variable.value() for variable in row] for row in share])
    return np.where(shares > 1e-6, shares, 0.0)


def _weighted(variables: list[list[Any]], node: int, weights: Floats) -> Any:
    return pulp.LpAffineExpression([(row[node], float(weight)) for row, weight in zip(variables, weights, strict=True)])


def _balance_links(layer: Layer, logical: Assignment, num_mappings: int) -> Assignment:
    """Gaussian-process search over two coordinates a node, each point rounded to the nearest mapping."""
    shape = np.array(layer.prices.network.shape)
    places = (np.indices(tuple(shape)).reshape(2, -1).T + 0.5) / shape  # [nodes, 2]
    space, seed = [Real(0, 1) for _ in places.ravel()], int(layer.rng.integers(2**31))
    optimizer = Optimizer(
        space, cook_estimator("GP", space=space, random_state=seed), n_initial_points=_RANDOM_MAPPINGS,
        acq_func="EI", acq_optimizer="sampling", acq_optimizer_kwargs={"n_points": 1000}, random_state=seed,
    )  # fmt: skip
    mappings, point = [], places.ravel().tolist()
    for _ in range(num_mappings):
        distance = (np.abs(np.reshape(point, (-1, 1, 2)) - places) * shape).sum(axis=2)
        mapped = logical.rearranged(linear_sum_assignment(distance)[1])
        mappings.append((layer.time_us(mapped), mapped))
        with warnings.catch_warnings(action="ignore"):
            optimizer.tell(point, mappings[-1][0])
            point = optimizer.ask()
    return min(mappings, key=lambda pair: pair[0])[1]
