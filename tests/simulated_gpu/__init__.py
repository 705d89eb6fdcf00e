"""A GPU for machines that have none. It takes the place of `libcuda.so.1`, so Volte and `cuda-bindings` run unchanged.

driver.py      the driver's functions: contexts, memory, modules, and streams that do nothing until they must
assembler.py   PTX to the machine's instructions
machine.c      runs those, one thread at a time

It is stricter than hardware. Host code that touches a device address crashes. These are errors: a kernel's access
outside an allocation or off its alignment, a data race, a barrier or shuffle that only some threads reach, and
float arithmetic that `ptxas` would be free to fuse. Blocks and threads run in random order, and new memory is NaN.
"""
