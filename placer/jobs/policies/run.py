"""Running a draw's batches through the layers, under one mix of policies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...core.arrays import Floats
from ...core.parallel import Workers
from ...core.policies import Gating, Policies
from ...core.shards import Shards
from ...cost.batches import Batches, Draw
from ...cost.timing import Timer, Timing
from ...online.balance import balance
from ...online.gating import DrawnScores, Gated, gate
from ...online.gating_fidelity import Fidelity
from ...online.migration import Migration
from ...online.prebroadcast import choose_copies, counts_that_fit
from ...online.prediction import Forecast
from ...online.replay import part_of
from ...online.transfers import Transfers
from ..study import Study

_Spell = tuple[int, int, int, Shards, Gating | None]  # A layer, the steps' start and stop, and how they are run.


@dataclass(frozen=True)
class Mix:
    """Some policies, with what they need that does not depend on the others. Mappings are by layer."""

    policies: Policies
    migrations: Mapping[int, Migration]
    forecasts: Mapping[int, Forecast]  # Only for the layers that get copies.
    most_copies: int


class Outcome:
    """Every array is [layers, batches]."""

    def __init__(self, num_layers: int, num_batches: int) -> None:
        self.compute_us, self.traffic_us, self.weights_us, self.floor_us = np.zeros((4, num_layers, num_batches))
        self.window_us, self.sent, self.used = np.zeros((3, num_layers, num_batches))
        # For each layer, those of its spells, each with the weight of its batches.
        self.fidelities: list[list[tuple[Fidelity, float]]] = [[] for _ in range(num_layers)]

    @property
    def total_us(self) -> Floats:
        return np.asarray(self.compute_us + self.traffic_us + self.weights_us)


@dataclass(frozen=True)
class Runner:
    study: Study
    draw: Draw
    transfers: Transfers
    between_us: float  # From one MoE layer to the next, with the links idle.
    scores: DrawnScores | None  # If any mix gates.
    # Where a policy finds nothing to do in a layer, two mixes have the same spell.
    _gated: dict[_Spell, Gated] = field(default_factory=dict)
    _timings: dict[_Spell, Timing] = field(default_factory=dict)

    def run(self, mixes: Mapping[str, Mix], workers: Workers) -> dict[str, Outcome]:
        """A mix with broadcasts takes its layers in turn, as each hides behind the previous layer as it really ran."""
        rows = range(len(self.study.problem.layers))
        outcomes = {name: Outcome(len(rows), len(self.draw.tokens)) for name in mixes}
        tasks: list[tuple[str, Sequence[int]]] = [(name, rows) for name, mix in mixes.items() if mix.forecasts]
        tasks += [(name, [row]) for name, mix in mixes.items() if not mix.forecasts for row in rows]
        workers.map(lambda task: self._run_layers(mixes[task[0]], task[1], outcomes[task[0]]), tasks, "Policies")
        return outcomes

    def _run_layers(self, mix: Mix, rows: Sequence[int], outcome: Outcome) -> None:
        study, gating = self.study, mix.policies.gating
        for row in rows:
            layer = study.problem.layers[row]
            batches, migration = self.draw.layer(layer), mix.migrations[layer]
            scores = self.scores.layer(layer) if self.scores and gating else None
            outcome.weights_us[row] = migration.transfer_us
            for steps, shards in migration.spells:
                part, spell = part_of(batches, steps), (layer, steps.start, steps.stop, shards, gating)
                if gating and scores is not None:
                    if spell not in self._gated:
                        self._gated[spell] = gate(part, scores[steps], shards, study.prices, study.model, gating)
                    part = self._gated[spell].batches
                    outcome.fidelities[row].append((self._gated[spell].fidelity, float(batches.weights[steps].sum())))
                timer, timing = Timer(part, study.prices), None
                outcome.floor_us[row, steps] = timer.floor().compute_us
                if layer in mix.forecasts:
                    timing = self._with_copies(mix, row, steps, part, shards, outcome)
                if timing is None:
                    timing = self._timings[spell] = self._timings.get(spell) or timer.simulate(shards)
                outcome.compute_us[row, steps], outcome.traffic_us[row, steps] = timing.compute_us, timing.traffic_us

    def _with_copies(
        self, mix: Mix, row: int, steps: slice, batches: Batches, shards: Shards, outcome: Outcome
    ) -> Timing | None:
        """Enter a spell's broadcasts in `outcome`. Returns its times, unless no token was sent to a copy."""
        prices, layer, at = self.study.prices, self.study.problem.layers[row], (row, steps)
        # Tokens hold the links for the rest of the previous layer. If that is not scored, the floor stands in.
        before_us = outcome.compute_us[row - 1, steps] if self._follows(row) else outcome.floor_us[at]
        outcome.window_us[at] = window_us = before_us + self.between_us
        counts = np.full(len(window_us), mix.most_copies)
        if mix.policies.prebroadcast == "auto":
            counts = counts_that_fit(window_us, self.transfers, mix.most_copies)
        shares = shards.columns(prices.num_nodes) / prices.width
        copies = choose_copies(mix.forecasts[layer].counts[steps], shares, counts, prices)
        outcome.sent[at] = sent = (copies >= 0).sum(axis=1)
        outcome.weights_us[at] += (self.transfers.broadcast_us(sent) - window_us).clip(0)
        balanced = balance(batches, shards, copies, prices)
        outcome.used[at] = balanced.used
        return balanced.simulate(prices) if balanced.used.any() else None

    def _follows(self, row: int) -> bool:
        """Whether the scored layer before this one is also the model's MoE layer before it."""
        layers, moe_layers = self.study.problem.layers, self.study.model.moe_layers
        return row > 0 and moe_layers.index(layers[row]) - moe_layers.index(layers[row - 1]) == 1
