"""Checks the derivatives of random programs, and prints those that are wrong.

python tools/fuzz_derivatives.py --first 0 --seconds 60            on the reference interpreter
python tools/fuzz_derivatives.py --first 0 --count 100 --native
"""

import functools
import sys

from fuzz_runs import new_parser, run

# isort: split
from derivative_fuzzing import FINE, judge


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("--order", type=int, choices=(1, 2), default=2, help="of the highest derivative")
    parser.add_argument("--nests", action="store_true", help="loop nests that work in place")
    options = parser.parse_args()
    kind = {"order": options.order, "statements": options.statements, "nests": options.nests}
    return run(options, functools.partial(judge, natively=options.native, **kind), FINE)


if __name__ == "__main__":
    sys.exit(main())
