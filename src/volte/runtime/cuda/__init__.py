"""Running compiled code on an NVIDIA GPU. Nothing here is imported until a function asks for one.

driver.py      the driver, through `cuda-bindings`, and each device's state
native.py      the memory pool and the launcher that the host's code calls, in the runtime's dialect
execution.py   one call: arguments in, the host's code, results out
arrays.py      other libraries' device arrays, and our own
dlpack.py      the records of DLPack
"""
