"""Write down the text of every acceptance case's gradient, to see what a change to the compiler does to it.

Usage: python record.py FOLDER [-k TEXT]

Record before and after the change, and compare the two folders with `diff -r`. A refactoring leaves them equal.
"""

import argparse
import concurrent.futures
import functools
import warnings
from pathlib import Path

import casebook

import s2sgrad
from s2sgrad.ir import passes
from s2sgrad.ir.verify import verify

passes.OBSERVERS.append(lambda step: verify(step.after, is_linked=step.is_linked))


@functools.cache
def cases():
    paths = sorted(Path(__file__).parent.glob("cases/*.py"))
    return {item.name: item for path in paths for item in casebook.load(path)}


def text_of(item, kind):
    """The untyped text, or that for the case's arguments on one back end. For a refusal, it is the message."""
    try:
        derivative = s2sgrad.value_and_grad(item.function, item.wrt, backend="numba" if kind == "numba" else "numpy")
        return derivative.source if kind == "source" else derivative.source_for(*item.args())
    except s2sgrad.TransformError as error:
        return str(error).replace(str(Path(__file__).parent), "")


def record(folder, name):
    warnings.simplefilter("ignore")
    for kind in ("source", "numpy", "numba"):
        (folder / f"{name}.{kind}.txt").write_text(text_of(cases()[name], kind), encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("-k", default="", help="only the cases whose name holds this text")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    with concurrent.futures.ProcessPoolExecutor() as pool:
        list(pool.map(functools.partial(record, options.folder), [name for name in cases() if options.k in name]))


if __name__ == "__main__":
    main()
