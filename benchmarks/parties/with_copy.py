"""The yardstick for bandwidth: a copy on the GPU that reads and writes as many bytes in all as the case must."""

import numpy as np
import torch

from parties.with_torch import wait

REFUSALS = ()


def prepare(case):
    arguments = case.make_arguments()
    result = case.function(*arguments)
    moved = sum(np.asarray(array).nbytes for array in (*arguments, result))
    source, target = torch.zeros((2, moved // 2), dtype=torch.uint8, device=case.device)

    def run(*_):
        target.copy_(source)
        wait(case.device)
        return result

    return run, arguments
