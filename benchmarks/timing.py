"""Runs one case: every party's result is checked, and only then is anything timed."""

import copy
import time
from dataclasses import dataclass, field

import parties
from checking import check, identical

# After a call, the thread pools of OpenMP, OpenBLAS, XLA, Halide and Volte spin for up to 0.2 s before they sleep.
# Without a pause they would take cores from whoever comes next.
PAUSE_SECONDS = 0.3
SERIES_SECONDS = 0.6
FEWEST_CALLS = 3


@dataclass
class Row:
    """The findings for one case, each by party."""

    name: str
    seconds: dict[str, float] = field(default_factory=dict)
    first_call_seconds: dict[str, float] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)


class Runner:
    """A party's function for one case. Making it makes the first call, which compiles."""

    def __init__(self, function, arguments):
        self.function, self.arguments = function, arguments
        self.arguments_after = copy.deepcopy(arguments)
        self.result, self.first_call_seconds = timed_call(function, self.arguments_after)
        self.writes_arguments = not identical(self.arguments_after, arguments)

    def call(self):
        """The seconds that one call takes. A program that writes its arguments gets fresh ones, off the clock."""
        arguments = copy.deepcopy(self.arguments) if self.writes_arguments else self.arguments
        return timed_call(self.function, arguments)[1]


def timed_call(function, arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start


def best_seconds(runner):
    """The least of a series, since interference only ever adds time. The first call wakes threads and caches."""
    time.sleep(PAUSE_SECONDS)
    runner.call()
    times, end = [], time.perf_counter() + SERIES_SECONDS
    while len(times) < FEWEST_CALLS or time.perf_counter() < end:
        times.append(runner.call())
    return min(times)


def measure(case, volte_only=False, timer=best_seconds):
    """The case's row, or `WrongResult`. With `volte_only` the first peer still runs once, as the reference."""
    row, runners = Row(case.name), {}
    reference = case.peers[0]
    for name in ("Volte", reference) if volte_only else ("Volte", *case.peers):
        party = parties.load(name)
        try:
            runners[name] = Runner(*party.prepare(case))
        except party.REFUSALS as refusal:
            row.refusals[name] = str(refusal)

    expected = runners.pop(reference) if volte_only else runners[reference]
    for name, runner in runners.items():
        check(runner.result, expected.result, f"{name}'s result against {reference}'s")
        check(runner.arguments_after, expected.arguments_after, f"{name}'s arguments against {reference}'s")

    for name, runner in runners.items():
        row.seconds[name] = timer(runner)
        row.first_call_seconds[name] = runner.first_call_seconds
    return row
