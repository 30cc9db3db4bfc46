"""Judge the programs of a range of seeds, print each fault once it is shrunk, and keep count."""

import argparse
import collections
import contextlib
import os
import signal
import sys
import time

import s2sgrad
from fuzz.campaign import Worker, as_a_large_package, case_of, report
from fuzz.judge import MODES, RefusedByDesign
from fuzz.oracle import Unfit
from fuzz.shrinking import shrink


class Tally:
    def __init__(self):
        self.judged = self.kernels = self.seconds = 0
        self.unfit, self.refused, self.faults = (
            collections.Counter(),
            collections.Counter(),
            collections.defaultdict(list),
        )

    def summary(self):
        faults = {kind: len(seeds) for kind, seeds in self.faults.items()}
        return (
            f"{self.judged} judged ({self.kernels} with kernels), {self.unfit.total()} unfit, "
            f"{self.refused.total()} refused by design, {sum(faults.values())} faults, in {self.seconds:.0f} s of CPU"
            + (f": {faults}" if faults else "")
        )

    def details(self):
        yield from (f"unfit {count}: {reason}" for reason, count in self.unfit.most_common(8))
        yield from (f"refused {count}: {reason}" for reason, count in self.refused.most_common())
        yield from (f"fault {kind}: seeds {','.join(map(str, seeds))}" for kind, seeds in self.faults.items())


def seeds(text):
    spans = (list(map(int, span.split(":"))) for span in text.split(","))
    return [seed for first, *end in spans for seed in range(first, end[0] if end else first + 1)]


def parse():
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("--seeds", type=seeds, default="0:1000", help="as in 0:1000, or 7,12,40:50")
    parser.add_argument("--backend", choices=("numpy", "numba"), default="numpy")
    parser.add_argument("--mode", choices=MODES, default="reverse")
    parser.add_argument("--in-pieces", action="store_true", help="compile the programs as a large package would be")
    parser.add_argument("--judged", type=int, help="stop once so many programs are judged")
    parser.add_argument("--cap", type=float, default=120, help="the seconds after which a program counts as hanging")
    parser.add_argument("--shrink", type=int, default=3, help="how many faults of each kind to shrink and print")
    return parser.parse_args()


def run(options, tally):
    worker, reported = Worker(options.cap), time.monotonic()
    for seed in options.seeds:
        case, fault = case_of(seed, options.backend, options.mode), None
        try:
            fault = worker.judge(case)
        except Unfit as reason:
            (tally.refused if isinstance(reason, RefusedByDesign) else tally.unfit)[str(reason)[:90]] += 1
        else:
            tally.judged += 1
            tally.kernels += worker.has_kernel
        tally.seconds += worker.seconds
        if fault is not None:
            tally.faults[fault.kind].append(seed)
            print(f"seed {seed}: {fault.kind}")
            if len(tally.faults[fault.kind]) <= options.shrink:
                print(
                    report(*((case, fault) if fault.kind == "hang" else shrink(case, fault, worker.judge))), end="\n\n"
                )
        if time.monotonic() > reported + 20:
            reported = time.monotonic()
            print(f"up to seed {seed}: {tally.summary()}")
        if tally.judged == options.judged:
            return


def main():
    options, tally = parse(), Tally()
    os.environ["S2SGRAD_CACHE"] = "off"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped early"))  # so that the totals are printed
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{options.mode} mode on {options.backend}, with {os.path.dirname(s2sgrad.__file__)}")
    try:
        with as_a_large_package() if options.in_pieces else contextlib.nullcontext():
            run(options, tally)
    finally:
        print(*tally.details(), f"in all: {tally.summary()}", sep="\n")
    return bool(tally.faults)


if __name__ == "__main__":
    sys.exit(main())
