"""Compares random programs, compiled, against CPython, and prints those that disagree.

python tools/fuzz.py --first 0 --seconds 60            on the reference interpreter
python tools/fuzz.py --first 0 --count 500 --native
python tools/fuzz.py --first 1234 --count 1 --show     one program, whatever its verdict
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

from fuzzing import FINE, REFUSED, judge


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, help="how many programs to try")
    parser.add_argument("--seconds", type=float, default=60, help="when to stop, if there is no count")
    parser.add_argument("--statements", type=int, default=6, help="about how many each program has")
    parser.add_argument("--native", action="store_true", help="run machine code")
    parser.add_argument("--smooth", action="store_true", help="only differentiable programs")
    parser.add_argument("--large", action="store_true", help="arrays that fill several vectors")
    parser.add_argument("--show", action="store_true", help="print every program")
    parser.add_argument("--refusals", action="store_true", help="print the refused ones too")
    options = parser.parse_args()

    os.environ["VOLTE_CACHE"] = "off"
    gc.set_threshold(100_000)
    verdicts: collections.Counter[str] = collections.Counter()
    end = time.monotonic() + options.seconds
    for seed in itertools.islice(itertools.count(options.first), options.count):
        verdict, program = judge(
            seed, options.native, smooth=options.smooth, statements=options.statements, large=options.large
        )
        verdicts[verdict if verdict in FINE else "WRONG"] += 1
        if options.show or verdict not in FINE or (options.refusals and verdict == REFUSED):
            print(f"# Seed {seed}\n{program.source}{verdict}\n", flush=True)
        if options.count is None and time.monotonic() > end:
            break
    print(f"Seeds {options.first} to {options.first + verdicts.total() - 1}: {dict(verdicts)}")
    return int("WRONG" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
