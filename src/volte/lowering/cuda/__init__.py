"""Lowering for a GPU: from fused parallel ops to a host program that launches kernels.

nodes.py      the ops that only this back end has
calls.py      inlines subroutines, and refuses what has no GPU form
grids.py      which loops are spread over threads, and which run inside one
teams.py      a reduction for each of many results, by several threads each
tiles.py      matrix products and their like, through shared memory
scans.py      loops that carry running totals
launches.py   which ops share a kernel, and which numbers stay on the device
"""
