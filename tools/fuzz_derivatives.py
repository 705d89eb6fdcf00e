"""Checks the derivatives of random programs, and prints those that are wrong.

python tools/fuzz_derivatives.py --first 0 --seconds 60            on the reference interpreter
python tools/fuzz_derivatives.py --first 0 --count 100 --native
"""

import argparse
import collections
import gc
import itertools
import os
import pathlib
import sys
import time

sys.path.insert(0, str(pathlib.Path(__file__).parent.parent / "tests"))

from derivative_fuzzing import FINE, judge


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, help="how many programs to try")
    parser.add_argument("--seconds", type=float, default=60, help="when to stop, if there is no count")
    parser.add_argument("--statements", type=int, default=6, help="about how many each program has")
    parser.add_argument("--order", type=int, choices=(1, 2), default=2, help="of the highest derivative")
    parser.add_argument("--native", action="store_true", help="run machine code")
    parser.add_argument("--nests", action="store_true", help="loop nests that work in place")
    options = parser.parse_args()

    os.environ["VOLTE_CACHE"] = "off"
    gc.set_threshold(100_000)
    verdicts: collections.Counter[str] = collections.Counter()
    end = time.monotonic() + options.seconds
    for seed in itertools.islice(itertools.count(options.first), options.count):
        verdict, program = judge(seed, options.native, options.order, options.statements, options.nests)
        verdicts[verdict if verdict in FINE else "WRONG"] += 1
        if verdict not in FINE:
            print(f"# Seed {seed}\n{program.source}{verdict}\n", flush=True)
        if options.count is None and time.monotonic() > end:
            break
    print(f"Seeds {options.first} to {options.first + verdicts.total() - 1}: {dict(verdicts)}")
    return int("WRONG" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
