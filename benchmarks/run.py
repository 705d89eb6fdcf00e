"""Time Volte beside NumPy, Numba, JAX and Halide, or on a GPU beside JAX and PyTorch. Every result is checked first.

The exit status is 1 if a result was wrong or a party failed. A program that Volte refuses is only reported.
"""

import argparse
import os
import sys
import tempfile
import traceback

import numpy as np
import report
from checking import WrongResult
from suites import KINDS, ONLY_BY_NAME, SUITES, Table
from timing import measure, timed_call

import volte as vt


def parse_options(words):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="programs to run, from any suite")
    parser.add_argument("--suite", choices=[*SUITES, "all"], help="without names, the default is workloads")
    parser.add_argument("--kind", choices=KINDS, help="the default is both")
    parser.add_argument("--volte-only", action="store_true", help="check results, but time no peers")
    parser.add_argument("--chart", metavar="PATH", help="also draw the ratios, as an image")
    options = parser.parse_args(words)

    suite = options.suite or ("all" if options.names else "workloads")
    chosen = [name for name in SUITES if name not in ONLY_BY_NAME] if suite == "all" else [suite]
    tables = [table for name in chosen for table in SUITES[name]()]
    known = dict.fromkeys(case.name for table in tables for case in table.cases)
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no program is named {', '.join(unknown)}; choose from {', '.join(known)}")
    options.tables = narrowed(tables, options.names or known, [options.kind] if options.kind else KINDS)
    if not options.tables:
        parser.error(f"none of these programs has its {options.kind} timed")
    return options


def narrowed(tables, names, kinds):
    tables = [
        Table(table.title, [case for case in table.cases if case.name in names and case.kind in kinds])
        for table in tables
    ]
    return [table for table in tables if table.cases]


def run_table(table, volte_only):
    """Prints the table, and returns its rows and failed cases. One failure does not cost the other rows."""
    layout = report.Layout(set() if volte_only else {peer for case in table.cases for peer in case.peers})
    print(layout.heading(table.title), flush=True)
    rows, failed = [], []
    for case in table.cases:
        try:
            row = measure(case, volte_only)
        except Exception as error:
            cause = error if isinstance(error, WrongResult) else traceback.format_exc()
            print(f"Error in the {case.kind} of {case.name}: {cause}", file=sys.stderr, flush=True)
            failed.append(case)
        else:
            rows.append(row)
            print(layout.row(row), flush=True)
    print(layout.summary(rows), flush=True)
    return rows, failed


def main(words=None):
    options = parse_options(words)
    with tempfile.TemporaryDirectory() as empty_cache:
        # First calls must compile, whatever earlier runs have left on the disk.
        os.environ["VOLTE_CACHE_DIR"] = empty_cache
        # Loading LLVM and building the runtime would otherwise be charged to whichever row comes first.
        _, start_up_seconds = timed_call(vt.jit(np.negative), (np.ones(8),))
        print(report.preamble(start_up_seconds))
        outcomes = {table.title: run_table(table, options.volte_only) for table in options.tables}
    if options.chart:
        import chart  # only this needs Matplotlib

        chart.save({title: rows for title, (rows, _) in outcomes.items()}, options.chart)
    failed = [case for _, cases in outcomes.values() for case in cases]
    if failed:
        sys.exit("\nFailed: " + ", ".join(f"{case.name} ({case.kind})" for case in failed))


if __name__ == "__main__":
    main()
