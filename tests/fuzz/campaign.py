"""From a seed to a verdict, in this process or in one that may crash or hang."""

import contextlib
import gc
import multiprocessing
import random
import signal
import time
from unittest import mock

from support.packages import in_pieces

from fuzz import reference
from fuzz.judge import Case, Fault, judge
from fuzz.oracle import Unfit
from fuzz.programs import write_program
from fuzz.topics import LOOP_TOPICS, NATIVE_TOPICS, TOPICS
from s2sgrad.backends.numba.runtime.memory import Frame


def case_of(seed, backend="numpy", mode="reverse"):
    """The program of this seed. Where compiling is slow, programs are small and their calls seldom change form."""
    choices, is_slow = random.Random(f"{seed} {backend} {mode}"), backend == "numba" or mode in ("second", "matrices")
    topics = (*LOOP_TOPICS * (backend == "numba"), *TOPICS, *NATIVE_TOPICS * (3 if mode == "backends" else 0))
    text = write_program(choices, backend, size=3 if is_slow else 5, topics=topics)
    churn = choices.choice([0.0, 0.0, 0.0, 0.05] if is_slow else [0.0, 0.0, 0.05, 0.2])
    return Case(text, seed, backend, mode=mode, churn=churn)


def report(case, fault):
    command = f"--seeds {case.seed} --backend {case.backend} --mode {case.mode}"
    return f"{fault.kind}, with {command}\n\n{case.text}\n{fault.detail}"


class Worker:
    """Judges in another process, so that a crash or a hang is a fault like any other.

    After each case, `seconds` is the CPU time that it took, and `has_kernel` tells whether a kernel ran for it.
    """

    LIFE = 200
    """After so many cases the process is replaced, since machine code is never freed."""

    def __init__(self, cap):
        self.cap, self.process, self.served, self.seconds, self.has_kernel = cap, None, 0, 0.0, False

    def judge(self, case):
        if self.process is None:
            self.pipe, theirs = multiprocessing.Pipe()
            self.process = multiprocessing.Process(target=_serve, args=(theirs, self.pipe), daemon=True)
            self.process.start()
            theirs.close()
        self.served, self.seconds, self.has_kernel = self.served + 1, 0.0, False
        self.pipe.send(case)
        if not self.pipe.poll(self.cap):
            self.stop()
            return Fault("hang", f"no verdict after {self.cap} s")
        try:
            verdict, self.seconds, self.has_kernel = self.pipe.recv()
        except EOFError:
            return Fault("crash", f"the process ended with status {self.stop()}")
        if self.served % self.LIFE == 0:
            self.stop()
        if isinstance(verdict, Unfit):
            raise verdict
        return verdict

    def stop(self):
        process, self.process = self.process, None
        process.kill()
        process.join()
        self.pipe.close()
        return process.exitcode


def _serve(pipe, other_end):
    other_end.close()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.set_threshold(50_000)  # the default spends a seventh of the time on collections
    while True:
        try:
            case = pipe.recv()
        except EOFError:
            return
        start = time.process_time()
        with mock.patch.object(Frame, "run", autospec=True, side_effect=Frame.run) as runs:
            try:
                verdict = judge(case)
            except Unfit as unfit:
                verdict = unfit
        pipe.send((verdict, time.process_time() - start, runs.called))


@contextlib.contextmanager
def as_a_large_package():
    with mock.patch.object(reference, "FILE", "site-packages/fuzzed.py"), in_pieces():
        yield
