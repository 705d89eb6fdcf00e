"""The parallel operators, as IR. Each emits ordinary ops where a builder stands, so they nest with every transform.

batching.py      `vmap`: runs a region once for each index, and chooses how
lanes.py         as one map or independent loop around the whole region
distribution.py  as one op with a batch axis for each op of the region
variance.py      what differs between the runs
monoids.py       an associative operator, its independent parts, and which of those the IR knows
blocks.py        `reduce` and `scan`
scattering.py    `scatter`
"""
