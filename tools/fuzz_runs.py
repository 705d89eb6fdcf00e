"""What the fuzzing tools share: their options, and the loop over seeds.

Importing this makes the generators and judges in `tests/` importable.
"""

import argparse
import collections
import contextlib
import faulthandler
import itertools
import os
import pathlib
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any

sys.path.insert(0, str(pathlib.Path(__file__).parent.parent / "tests"))

PATIENCE_SECONDS = 300


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, help="how many programs to try")
    parser.add_argument("--seconds", type=float, default=60, help="when to stop, if there is no count")
    parser.add_argument("--statements", type=int, default=6, help="about how many each program has")
    parser.add_argument("--native", action="store_true", help="run machine code")
    parser.add_argument("--show", action="store_true", help="print every program")
    parser.add_argument("--refusals", action="store_true", help="print the refused ones too")
    return parser


def run(options: argparse.Namespace, judge: Callable[[int], tuple[str, Any]], fine: Collection[str]) -> int:
    """The exit status. `judge(seed)` gives a verdict and a program; a verdict that is not `fine` is a fault."""
    os.environ["VOLTE_CACHE"] = "off"
    verdicts: collections.Counter[str] = collections.Counter()
    end = time.monotonic() + options.seconds
    for seed in itertools.islice(itertools.count(options.first), options.count):
        with _watched(seed):
            verdict, program = judge(seed)
        verdicts[verdict if verdict in fine else "WRONG"] += 1
        if options.show or verdict not in fine or (options.refusals and verdict == "refused"):
            print(f"# Seed {seed}\n{program.source}{verdict}\n", flush=True)
        if options.count is None and time.monotonic() > end:
            break
    print(f"Seeds {options.first} to {options.first + verdicts.total() - 1}: {dict(verdicts)}")
    return int("WRONG" in verdicts)


@contextlib.contextmanager
def _watched(seed: int) -> Iterator[None]:
    """Ends the process if a program hangs. Nothing less gets out of a loop inside LLVM."""

    def give_up() -> None:
        print(f"# Seed {seed} has not finished in {PATIENCE_SECONDS} s", flush=True)
        faulthandler.dump_traceback()
        os._exit(2)

    timer = threading.Timer(PATIENCE_SECONDS, give_up)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
