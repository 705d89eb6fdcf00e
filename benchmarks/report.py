"""The text of the report. Rows are laid out one at a time, so that a long run shows its progress."""

import importlib.metadata
import os
import platform
import statistics
from pathlib import Path

from volte.runtime import thread_count

PACKAGES = ("volte", "llvmlite", "numpy", "numba", "jax", "halide", "torch")
PEERS = ("NumPy", "Numba", "JAX", "Halide", "SciPy", "Hand", "Torch", "Copy")
FASTEST = "fastest peer"


def preamble(start_up_seconds):
    versions = [f"Python {platform.python_version()}", *filter(None, map(version, PACKAGES))]
    lines = [
        f"{processor()}; Volte uses {thread_count()} threads",
        ", ".join(versions),
        "Times are the best of a series, in ms. A ratio is the peer's time over Volte's: above 1, Volte is faster.",
        f"A first call includes compiling, but not Volte's start-up, once a process: {start_up_seconds:.2f} s.",
    ]
    if "OPENBLAS_CORETYPE" in os.environ:
        lines.append("Warning: OPENBLAS_CORETYPE is set, which may slow NumPy's matrix products.")
    return "\n".join(lines)


def version(package):
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return None


def processor():
    description = Path("/proc/cpuinfo")
    for line in description.read_text().splitlines() if description.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


class Layout:
    """The columns of one table: Volte's time, each peer's time and ratio, and Volte's first call."""

    def __init__(self, peers):
        self.peers = sorted(peers, key=PEERS.index)
        self.rivals = [*self.peers, FASTEST] if len(self.peers) > 1 else self.peers

    def heading(self, title):
        columns = self.line("", "Volte", {rival: rival for rival in self.rivals}, "first call")
        return f"\n{title}\n{columns}\n{'-' * len(columns)}"

    def row(self, row):
        ratios = speed_ratios(row)
        cells = {peer: f"{time_text(row, peer)} {ratio_text(ratios.get(peer))}" for peer in self.peers}
        cells[FASTEST] = ratio_text(ratios.get(FASTEST))
        first_call = f"{row.first_call_seconds['Volte']:.2f} s" if "Volte" in row.seconds else ""
        return self.line(row.name, time_text(row, "Volte"), cells, first_call)

    def summary(self, rows):
        """Each column is summed up over the rows that have a figure in it."""
        lines = []
        ratios = [speed_ratios(row) for row in rows]
        columns = {rival: [row[rival] for row in ratios if rival in row] for rival in self.rivals}
        if any(columns.values()):
            for label, combine in (("geometric mean", statistics.geometric_mean), ("worst", min)):
                cells = {rival: ratio_text(combine(column)) for rival, column in columns.items() if column}
                lines.append(self.line(label, "", cells, ""))
        if first_calls := [row.first_call_seconds["Volte"] for row in rows if "Volte" in row.seconds]:
            lines.append(self.line("median", "", {}, f"{statistics.median(first_calls):.2f} s"))
        for row in rows:
            if "Volte" in row.refusals:
                lines.append(f"Volte refused {row.name}: {row.refusals['Volte'].splitlines()[0]}")
        return "\n".join(["", *lines])

    def line(self, label, volte, cells, first_call):
        middle = "".join(cells.get(rival, "").rjust(14 if rival == FASTEST else 18) for rival in self.rivals)
        return f"{label:<19}{volte:>8}{middle}{first_call:>12}".rstrip()


def speed_ratios(row):
    """How many times faster Volte is than each peer, and than the fastest."""
    peers = {party: seconds for party, seconds in row.seconds.items() if party != "Volte"}
    if not peers or "Volte" not in row.seconds:
        return {}
    peers[FASTEST] = min(peers.values())
    return {peer: seconds / row.seconds["Volte"] for peer, seconds in peers.items()}


def time_text(row, party):
    if party in row.refusals:
        return "refused"
    return three_figures(1e3 * row.seconds[party]) if party in row.seconds else ""


def ratio_text(ratio):
    return ("" if ratio is None else f"{three_figures(ratio)}x").rjust(7)


def three_figures(number):
    return f"{number:.0f}" if number >= 99.95 else f"{number:#.3g}"
