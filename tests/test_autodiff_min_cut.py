"""The minimum cut, against brute force."""

import itertools
import random

from volte.autodiff.reverse.min_cut import min_cut


def before(starts, successors, cut):
    """The nodes that the starts reach without passing the cut."""
    found, pending = set(), list(starts)
    while pending:
        if (node := pending.pop()) not in found and node not in cut:
            found.add(node)
            pending += successors[node] or ()
    return found


def test_the_cut_is_the_cheapest_and_of_those_the_nearest():
    rng = random.Random(0)
    for _ in range(200):
        nodes = range(rng.randint(1, 8))
        successors = {n: None if rng.random() < 0.3 else rng.sample(range(n), min(n, 2)) for n in nodes}
        prices = {node: rng.randint(1, 3) for node in nodes}
        starts = rng.sample(nodes, rng.randint(1, len(nodes)))
        valid = [
            set(cut)
            for size in range(len(nodes) + 1)
            for cut in itertools.combinations(nodes, size)
            if all(successors[node] is not None for node in before(starts, successors, cut))
        ]
        best = min(valid, key=lambda cut: (sum(map(prices.get, cut)), len(before(starts, successors, cut))))
        assert min_cut(starts, successors, prices) == (best, before(starts, successors, best))


def test_a_long_chain_needs_no_recursion():
    successors = {0: None} | {node: [node - 1] for node in range(1, 5000)}
    cut, _ = min_cut(range(5000), successors, dict.fromkeys(successors, 1))
    assert cut == {0}
