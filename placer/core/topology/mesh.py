"""A mesh, with routes that correct one axis and then the other."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Ints
from ..choices import Routing
from ..network import Network

SIZES = {2: "ROWSxCOLUMNS"}


@dataclass(frozen=True)
class Mesh:
    """Node `row * columns + column` is linked to its neighbours along both axes."""

    rows: int
    columns: int

    @property
    def num_nodes(self) -> int:
        return self.rows * self.columns

    def step(self, here: Ints, goal: Ints, length: int) -> Ints:
        """The next coordinate on the way to `goal`, along an axis of this length."""
        return np.asarray(here + np.sign(goal - here))

    def network(self, routing: Routing, oversubscription: float) -> Network:
        row, column = np.divmod(np.arange(self.num_nodes, dtype=np.int32), self.columns)
        along_rows = self.step(row, row[:, None], self.rows) * self.columns + column
        along_columns = row * self.columns + self.step(column, column[:, None], self.columns)
        fix_row = row != row[:, None] if routing == "row-first" else column == column[:, None]
        return Network.from_routes((self.rows, self.columns), np.where(fix_row, along_rows, along_columns))


build = Mesh
