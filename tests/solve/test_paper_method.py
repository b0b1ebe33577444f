import numpy as np
import pytest

import placer
from placer import Hardware, Options
from placer.solve.baselines.paper import Program


def program(visit_us, room=4.0):
    """Tokens choose experts 0 and 1, or 2 and 3. The first two take 30 us each and the others 10, on two nodes."""
    chose = np.array([[1, 1, 0, 0], [0, 0, 1, 1]], np.float32)
    return Program(np.array([30.0, 30, 10, 10]), chose, np.array([3, 1], np.float32) * visit_us, np.full(2, room))


@pytest.mark.parametrize(
    ("visit_us", "best_us"),
    [
        (1, 40 + 4),  # Even loads, with every token visiting a node.
        (30, 60 + 90),  # Each pair on its own node: evening the loads would save 20 us and cost 30.
    ],
)
def test_the_program_trades_balance_against_the_busiest_nodes_visitors(visit_us, best_us):
    solver = program(visit_us)
    shares = solver.solve(np.array([[1.0, 0]] * 4), 12)
    assert shares.sum(axis=1) == pytest.approx(1)
    assert solver.objective_us(shares) == pytest.approx(best_us, rel=0.005)


def test_the_program_keeps_to_each_nodes_room():
    shares = program(1, room=2).solve(np.array([[1.0, 0], [1, 0], [0, 1], [0, 1]]), 12)
    assert (shares.sum(axis=0) <= 2 + 1e-9).all()


def test_it_finishes_on_the_papers_mesh_within_its_memory_cap():
    options = Options(strategy="paper", effort="quick", accounting="hd-moe", layers=(5,), memory_cap=1.25)
    evaluation = placer.solve("sample", hardware=Hardware(), options=options).evaluation
    ep = next(row for row in evaluation.baselines if row.name == "ep")
    assert evaluation.plan.fullest_over_mean <= 1.25
    assert evaluation.plan.total_us < ep.total_us
