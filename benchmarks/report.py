"""Measure again, and rewrite the tables and the plot of docs/performance.md.

Usage: python report.py [SECTION ...]

A table stands between the lines `<!-- SECTION -->` and `<!-- end -->`. The text around it is left as it is.
"""

import argparse
import statistics
from pathlib import Path

import compare
import compare_contests
import compare_everyday
import compare_fields
import compare_kernels
import first_result
import matplotlib.pyplot as plt
import memory
import workloads
from compare import markdown

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
PEERS = ("jax", "torch", "autograd")
MARKERS = {
    "s2s-numba": {"marker": "o", "color": "#0b5cad", "s": 70, "zorder": 3},
    "hand-numba": {"marker": "o", "facecolors": "none", "edgecolors": "#0b5cad", "s": 70},
    "s2s-numpy": {"marker": "s", "color": "#c8571b", "s": 45, "zorder": 3},
    "hand": {"marker": "s", "facecolors": "none", "edgecolors": "#c8571b", "s": 70},
    "jax": {"marker": "D", "color": "#222222", "s": 30},
    "torch": {"marker": "^", "color": "#888888", "s": 36},
    "autograd": {"marker": "v", "color": "#bbbbbb", "s": 36},
}


def fastest_peer(times):
    return min(times[peer] for peer in PEERS if peer in times)


def ratios(report):
    """For each comparison: the geometric mean, and the workload on which s2sgrad does worst."""
    rows = []
    for ours, other, names in [
        ("s2s-numba", "the fastest peer", report),
        ("s2s-numba", "jax", workloads.LOOP),
        ("s2s-numba", "hand-numba", report),
        ("s2s-numpy", "hand", report),
        ("s2s-numpy", "torch", report),
        ("s2s-numpy", "autograd", report),
    ]:
        times = {name: {**report[name], "the fastest peer": fastest_peer(report[name])} for name in names}
        each = {name: row[ours] / row[other] for name, row in times.items() if other in row}
        worst, mean = max(each, key=each.get), statistics.geometric_mean(each.values())
        over = f"the {len(each)} loops" if names is workloads.LOOP else f"{len(each)} workloads"
        rows.append([f"`{ours}` / {other}", over, f"{mean:.2f}", f"{each[worst]:.2f}, `{worst}`"])
    return markdown(["ratio of times", "over", "geometric mean", "worst"], rows)


def plot(report):
    figure, axes = plt.subplots(figsize=(8.5, 5.2), layout="constrained")
    for label, style in MARKERS.items():
        points = [(row[label] / fastest_peer(row), n) for n, row in enumerate(report.values()) if label in row]
        axes.scatter(*zip(*points, strict=True), label=label, **style)
    axes.axvline(1.0, color="#222222", linewidth=0.8, zorder=0)
    axes.axhline(len(workloads.ARRAY) - 0.5, color="#bbbbbb", linewidth=0.8, linestyle="--")
    axes.set(xscale="log", xlabel="time for value and gradient, over that of the fastest peer (left is faster)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(report)), list(report))
    axes.invert_yaxis()
    axes.grid(color="#eeeeee")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(MARKERS), frameon=False, handletextpad=0.1, columnspacing=1.0)
    figure.savefig(PAGE.with_suffix(".png"), dpi=110, metadata={"Software": None})


def speed():
    labels = list(compare.CONTENDERS)
    report = {name: compare.measure(name, labels)[0] for name in compare.GROUPS["all"]}
    plot(report)
    rows = [[f"`{name}`", *(f"{row[c]:,.0f}" if c in row else "" for c in labels)] for name, row in report.items()]
    return f"{markdown(['workload', *labels], rows)}\n\n{ratios(report)}"


SECTIONS = {
    "speed": speed,
    "kernels": compare_kernels.table,
    "everyday": compare_everyday.table,
    "fields": compare_fields.table,
    "losses": compare_fields.table_of_losses,
    "contests": compare_contests.table,
    "first_result": first_result.table,
    **memory.SECTIONS,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=f"any of: {', '.join(SECTIONS)}")
    for name in parser.parse_args().sections:
        table = SECTIONS[name]()
        print(table, end="\n\n", flush=True)
        before, opening, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
        PAGE.write_text(f"{before}{opening}{table}\n{rest[rest.index('<!-- end -->') :]}")


if __name__ == "__main__":
    main()
