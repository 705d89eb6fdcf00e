"""Kernels that run without Python: the C side of `volte.export`.

    names        which names C can take, and how the user's become such
    interface    the trees of arguments and results, as C sees them
    conditions   a kernel's guards, in words
    header       the interface as C text
    adapter      the interface as LLVM text, which calls the kernels
    linking      the object file and the shared library

Nothing that the user wrote becomes syntax. Names pass through `names`, comments through `header.comment`,
and messages are constants spelled in hexadecimal.
"""
