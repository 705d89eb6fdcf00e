"""Compares random programs, compiled, against CPython, and prints those that disagree.

python tools/fuzz.py --first 0 --seconds 60            on the reference interpreter
python tools/fuzz.py --first 0 --count 500 --native
python tools/fuzz.py --first 1234 --count 1 --show     one program, whatever its verdict
"""

import functools
import sys

from fuzz_runs import new_parser, run
from fuzzing import FINE, judge


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("--smooth", action="store_true", help="only differentiable programs")
    parser.add_argument("--large", action="store_true", help="arrays that fill several vectors")
    options = parser.parse_args()
    kind = {"smooth": options.smooth, "statements": options.statements, "large": options.large}
    return run(options, functools.partial(judge, natively=options.native, **kind), FINE)


if __name__ == "__main__":
    sys.exit(main())
