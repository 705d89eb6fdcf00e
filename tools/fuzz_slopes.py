"""Checks the slope bounds of random functions by brute force.

python tools/fuzz_slopes.py 0 100000        # the first seed, and the one after the last
"""

import argparse
import collections
import pathlib
import sys

sys.path.insert(0, str(pathlib.Path(__file__).parents[1] / "tests"))

import random_functions
import random_operations


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("start", type=int)
    parser.add_argument("stop", type=int)
    parser.add_argument(
        "--bisect-every", type=int, default=1, help="the others get a quicker, rougher search"
    )
    parser.add_argument(
        "--ir", action="store_true", help="chains of IR operations instead of Python functions"
    )
    options = parser.parse_args()
    check = (random_operations if options.ir else random_functions).check
    outcomes: collections.Counter[str] = collections.Counter()
    for seed in range(options.start, options.stop):
        try:
            outcome, report = check(seed, bisect=seed % options.bisect_every == 0)
        except Exception as error:
            outcome, report = "crashed", f"seed {seed}: {error!r}"
        outcomes[outcome] += 1
        if report:
            print(report, flush=True)
    print(f"seeds {options.start} to {options.stop}:", dict(sorted(outcomes.items())))
    return int(outcomes["unsound"] + outcomes["crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
