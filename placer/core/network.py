"""Links and routes, in the one form that every topology takes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Network:
    """Directed links between vertices: the nodes first, then any switches.

    A route depends only on where a message is and where it is going, so the routes into one node
    form a tree.
    """

    shape: tuple[int, int]  # The nodes as rows and columns, such that rectangles are close together.
    tail: Ints  # [links], the vertex that a link leaves
    head: Ints  # [links], the vertex that it enters
    slowdown: Floats  # [links], the nominal bandwidth over this link's
    next_link: Ints  # [destination nodes, vertices], -1 at the destination

    @classmethod
    def from_routes(
        cls, shape: tuple[int, int], next_vertex: Ints, slowdown: Callable[[Ints, Ints], Floats] | None = None
    ) -> "Network":
        """Number the links that `next_vertex` [destination nodes, vertices] uses.

        `slowdown` maps the links' tails and heads to their slowdowns.
        """
        num_vertices = next_vertex.shape[1]
        here = np.arange(num_vertices)
        pair = here * num_vertices + next_vertex
        used = np.zeros(num_vertices * num_vertices, bool)
        used[pair[next_vertex != here]] = True
        link_of_pair = np.where(used, np.cumsum(used, dtype=np.int32) - 1, -1)
        tail, head = np.divmod(np.flatnonzero(used).astype(np.int32), num_vertices)
        slowdowns = slowdown(tail, head) if slowdown else np.ones(len(tail))
        return cls(shape, tail, head, slowdowns, link_of_pair[pair])

    @property
    def num_nodes(self) -> int:
        return len(self.next_link)

    @property
    def num_links(self) -> int:
        return len(self.head)

    @cached_property
    def farthest_first(self) -> Ints:
        """For each destination node, the other vertices, each before the next on its route: [nodes, vertices - 1]."""
        hops = (self.next_link >= 0).astype(np.int16)
        ahead = np.where(hops, np.append(self.head, 0)[self.next_link], np.arange(hops.shape[1]))
        # Each turn doubles the hops from a vertex to the one `ahead`, until that is the destination.
        while (more := np.take_along_axis(hops, ahead, axis=1)).any():
            hops, ahead = hops + more, np.take_along_axis(ahead, ahead, axis=1)
        return np.argsort(-hops, axis=1, kind="stable")[:, :-1].astype(np.uint32)

    @property
    def has_switches(self) -> bool:
        return bool(self.next_link.shape[1] > self.num_nodes)
