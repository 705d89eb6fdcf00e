"""Inverts random programs, and prints those whose inverses are unsound or incomplete, or have wrong slopes.

python tools/fuzz_inverses.py --first 0 --count 500
python tools/fuzz_inverses.py --first 1234 --count 1 --show     one program, whatever its verdict

Scalar integers always run as machine code, and a single one is tried at all of its 256 values.
"""

import functools
import sys

from fuzz_runs import new_parser, run
from inverse_fuzzing import FINE, judge


def main() -> int:
    parser = new_parser(__doc__)
    parser.set_defaults(statements=3)
    options = parser.parse_args()
    return run(
        options, functools.partial(judge, natively=options.native, statements=options.statements), FINE
    )


if __name__ == "__main__":
    sys.exit(main())
