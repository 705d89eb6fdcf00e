"""The parts of the runtime that run as machine code, written in the dialect of `volte.runtime.dialect`.

Python never calls the functions in this package: `volte.runtime.translator` turns their source into
LLVM text. `context`, `heap`, `allocator` and `pool` need only the C library, so that a kernel can run
without Python. `cpython`, `plan`, `matching`, `results` and `entry` join them to the interpreter.
"""
