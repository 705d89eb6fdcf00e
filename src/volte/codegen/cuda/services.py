"""What the host's code may call, and the records that it shares with kernels and with the runtime.

The calls give 0, or `FAILED` with the reason recorded. Work on the device is queued in order.
"""

from __future__ import annotations

from volte.errors import MOST_REPORTED_VALUES

DECLARATIONS = """
; The call's settings, as words.
declare ptr @volte_device_settings(ptr)
; A block of device memory from the pool, or null.
declare ptr @volte_device_allocate(ptr, i64)
; Work that is already queued may go on using the block.
declare void @volte_device_release(ptr, ptr)
; (context, target, source, bytes). A download waits for all earlier work, and fails if that did.
declare i32 @volte_device_copy(ptr, ptr, ptr, i64)
declare i32 @volte_device_upload(ptr, ptr, ptr, i64)
declare i32 @volte_device_download(ptr, ptr, ptr, i64)
declare i32 @volte_device_clear(ptr, ptr, i64)
; (context, entry, blocks, threads, bytes of shared memory, parameters in 8-byte slots, how many, may it fail).
declare i32 @volte_device_launch(ptr, i64, i64, i64, i64, ptr, i64, i64)
; Waits for all earlier work, and fails if that did.
declare i32 @volte_device_wait(ptr)
"""

# The settings.
RESIDENT_THREADS = 0
"""How many the device runs at once."""
STATUS = 1
SCRATCH_BYTES = 2
"""How much a kernel's threads may allocate between them."""
SCRATCH_THREADS = 3
"""How many threads such a kernel may have, in whole blocks."""
TABLES = 4
"""The address of the device addresses of the program's constant arrays."""
SETTINGS = 5

# The words of the status, which is on the device and starts as zeros.
FAILURE = 0
SITE = 1
VALUES = 2
FINISHED_BLOCKS = VALUES + MOST_REPORTED_VALUES
STATUS_WORDS = FINISHED_BLOCKS + 1

# The kinds of failure. Once there is one, kernels do nothing.
CHECK_FAILED = 1
OUT_OF_SCRATCH = 2
