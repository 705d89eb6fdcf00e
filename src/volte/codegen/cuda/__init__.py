"""Code generation for a GPU: one LLVM module for the host, and one with a kernel for each `Launch`.

Scalars, control flow, stacks and ownership are emitted by the CPU's rules on both sides.

services.py   what the two sides and the runtime agree on
host.py       the program that allocates, launches and waits
kernels.py    a kernel: how its points are shared out, and how it ends
points.py     the indices of each point of a grid
collisions.py arrays that many threads accumulate into
threads.py    the code of one thread: its parameters, failures and allocator
together.py   what threads do together: barriers, exchanges and atomic updates
"""
