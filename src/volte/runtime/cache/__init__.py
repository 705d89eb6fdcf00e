"""The disk cache. Whatever goes wrong in it only costs a compile.

programs    compiled variants, each with the manifest that says when it may be used
identity    what a Python object is, in terms that hold in another process
versions    what all object code depends on: Volte, Python, NumPy, LLVM and the processor
folder      the files
"""
