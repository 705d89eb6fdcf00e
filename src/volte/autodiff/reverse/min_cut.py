"""The cheapest set of nodes that separates two sides of a directed graph, by maximum flow.

    needed: y, z        y <- x, z <- x, x <- a, x <- b          cut: x, at the price of one instead of two

Of equally cheap cuts, this finds the one nearest to the start. Each search begins at a single node, and
what a failed search has seen is never searched again, so the time is close to linear on programs.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Hashable, Iterable, Mapping
from typing import Generic, TypeVar

Node = TypeVar("Node", bound=Hashable)
_END = -1


def min_cut(
    starts: Iterable[Node], successors: Mapping[Node, Iterable[Node] | None], prices: Mapping[Node, int]
) -> tuple[set[Node], set[Node]]:
    """The nodes of the cut, and those before it. It cuts every path to a node whose successors are None."""
    network = _Network(successors, prices)
    for start in starts:
        while network.augment(network.entries[start]):
            pass
    entered = {node for node, entry in network.entries.items() if entry in network.stuck}
    passed = {node for node in entered if network.entries[node] + 1 in network.stuck}
    return entered - passed, passed


class _Network(Generic[Node]):
    """Each node is an entry and an exit, joined by an edge with the node's price as its capacity."""

    def __init__(self, successors: Mapping[Node, Iterable[Node] | None], prices: Mapping[Node, int]) -> None:
        self.entries = {node: 2 * number for number, node in enumerate(successors)}
        self.stuck: set[int] = set()
        """The vertices that the starts reach, but from which no more can flow to the end."""
        self._room: dict[int, dict[int, float]] = {vertex: {} for vertex in range(_END, 2 * len(successors))}
        for node, following in successors.items():
            entry = self.entries[node]
            self._connect(entry, entry + 1, prices[node])
            for target in (_END,) if following is None else map(self.entries.__getitem__, following):
                self._connect(entry + 1, target, math.inf)

    def _connect(self, source: int, target: int, capacity: float) -> None:
        self._room[source][target] = capacity
        self._room[target].setdefault(source, 0)

    def augment(self, start: int) -> bool:
        """Send more flow along a shortest path, if there is one."""
        previous = {start: start}
        queue = deque(() if start in self.stuck else (start,))
        while queue and _END not in previous:
            vertex = queue.popleft()
            for target, room in self._room[vertex].items():
                if room and target not in previous and target not in self.stuck:
                    previous[target] = vertex
                    queue.append(target)
        if _END not in previous:
            self.stuck.update(previous)
            return False
        path, vertex = [], _END
        while vertex != start:
            path.append((previous[vertex], vertex))
            vertex = previous[vertex]
        flow = min(self._room[source][target] for source, target in path)
        for source, target in path:
            self._room[source][target] -= flow
            self._room[target][source] += flow
        return True
