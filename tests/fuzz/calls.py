"""Draw a program's arguments and surroundings. Their classes, dtypes, layouts and lengths change between calls."""

import contextlib
import copy
import functools
import itertools
import random
import string

import numpy as np

SOURCES = ("s", "v", "m", "w", "l", "r", "q", "b", "t", "d", "o", "floats", "rows", "stack")
"""The kinds of argument that have gradients."""
DTYPES = ("uint8", "int8", "bool", "uint16", "int16", "int32", "uint32", "int64", "uint64")
LAYOUTS = (
    lambda np, array: array,
    lambda np, array: np.asfortranarray(array),
    lambda np, array: array[::-1].copy()[::-1],
    lambda np, array: np.repeat(array, 2, axis=-1)[..., ::2],
)


class Doubled(np.ndarray):
    def __getitem__(self, index):
        return 2 * np.asarray(self)[index]


def kind_of(name):
    return name.rstrip(string.digits)


def parameters(module):
    code = module["f"].__code__
    return code.co_varnames[: code.co_argcount]


class Call:
    """The call of this `number` in the series that `seed` chooses.

    Each choice of form differs from that of the call before with the probability `churn`. Choices change one by one,
    since a change that a guard notices would hide another that it misses. A `churn` of `None` keeps all forms plain.
    """

    def __init__(self, seed, number, churn):
        self.seed, self.number, self.churn, self.lots = seed, number, churn, {}
        self.numbers_seed = seed + 2 * number

    def pick(self, what, options, churn=None):
        if self.churn is None:
            return options[0]
        if what not in self.lots:
            lots = random.Random(f"{self.seed} {what}")
            lot = lots.random() if lots.random() < 0.6 else 0.0
            for _ in range(self.number):
                lot = lots.random() if lots.random() < (churn or self.churn) else lot
            self.lots[what] = lot
        return options[int(self.lots[what] * len(options))]

    def prepare(self, module, wrap=lambda leaf: leaf):
        """Set the surroundings in `module`, and return fresh arguments. Each leaf of a source passes through `wrap`."""
        self._surround(module)
        maker = _Arguments(self, module, wrap)
        return [maker.make(name) for name in parameters(module)]

    def _surround(self, module):
        def number(what):
            return self.pick(what, (1.0, 0.75, 1.5, -0.5), churn=0.5)

        module["events"].clear()
        module["store"] = module["np"].ones(4)
        module["gain"] = self.pick("class of gain", (float, round, np.float64, np.array, bool))(number("gain"))
        module["activation"] = self.pick("activation", (module["squared"], module["damped"], module["np"].sin))
        module["damped"].__closure__[0].cell_contents = number("damping")
        module["scaled"].__defaults__ = self.pick("defaults", ((0.5,), (2,), (-0.25,)))
        module["scaled"].__kwdefaults__["shift"] = self.pick("keyword defaults", (0.0, 1, 0.5))
        module["settings"].clear()
        module["settings"].update(self.pick("settings", ({}, {"extra": 1})), scale=number("scale"))
        module["Base"].rate, module["Base"].shared = number("rate"), 0.5
        for owner, name in ((module["Child"], "rate"), (module["Base"], "extra")):
            if self.pick(f"has {name}", (False, True)):
                setattr(owner, name, 0.25)
            elif name in vars(owner):
                delattr(owner, name)


def state(module, args):
    """All that a call may have changed."""
    return (
        args,
        [copy.deepcopy(arg).standard_normal(2) for arg in args if hasattr(arg, "standard_normal")],
        list(module["events"]),
        module["store"],
        module["Base"].shared,
        module["Base"].rate,
        dict(module["settings"]),
    )


class _Arguments:
    """Has a method for each kind of parameter."""

    def __init__(self, call, module, wrap):
        self.call, self.module, self.wrap, self.made, self.constants = call, module, wrap, {}, {}
        self.numbers = np.random.default_rng(call.numbers_seed)

    def make(self, name):
        self.name, kind = name, kind_of(name)
        self.made[kind] = made = getattr(self, kind)()
        if kind in ("flags", "buffer", "labels", "counts", "data"):
            self.constants[kind] = made
        return made

    def pick(self, what, *options):
        return self.call.pick(f"{what} of {self.name}", options)

    def laid_out(self, array):
        return self.pick("layout", *LAYOUTS)(np if isinstance(array, np.ndarray) else self.module["np"], array)

    def array(self, *shape):
        array = self.laid_out(self.wrap(self.numbers.uniform(-1, 1, shape)))
        is_mapped = isinstance(array, np.ndarray) and self.pick("class", *[False] * 9, True)
        return array.view(np.memmap) if is_mapped else array

    def s(self):
        return self.wrap(self.pick("class", float, np.float64)(self.numbers.uniform(-1, 1)))

    def v(self):
        return self.array(4)

    def m(self):
        return self.array(2, 2)

    def w(self):
        return self.array(self.pick("length", 3, 1, 2, 5))

    def l(self):  # noqa: E743
        return [self.s() for _ in range(self.pick("length", 3, 2, 4))]

    def r(self):
        return [self.v() for _ in range(self.pick("length", 2, 3))]

    def q(self):
        return [make() for make in self.pick("order", (self.s, self.v), (self.v, self.s))]

    def b(self):
        return [self.o(), self.o()]

    def t(self):
        return self.s(), self.v()

    def d(self):
        return {"p": self.s(), "q": self.s(), "v": self.v()}

    def o(self):
        return self.module["Box"](self.s(), self.v())

    def length(self):
        return self.call.pick(f"length of {self.name}", (2, 0, 0, 1, 3), churn=2 * (self.call.churn or 0))

    def floats(self):
        return [self.s() for _ in range(self.length())]

    def rows(self):
        return [self.v() for _ in range(self.length())]

    def stack(self):
        return self.array(self.length(), *self.pick("rank", (), (4,)))

    def i(self):
        return self.pick("class", int, int, int, np.int64, np.int8, self.module["Level"])(self.numbers.integers(4))

    def ints(self):
        return self.numbers.integers(4, size=self.length()).tolist()

    def counts(self):
        return list(map(self.pick("class", int, int, np.int64), self.numbers.integers(4, size=4)))

    def labels(self):
        return self.laid_out(self.numbers.integers(4, size=4).astype(self.pick("dtype", "int64", "int32", "uint8")))

    def bound(self):
        return np.array(self.numbers.integers(3))

    def data(self):
        dtype = self.pick("dtype", *DTYPES)
        return self.laid_out(self.numbers.integers(2 if dtype == "bool" else 256, size=4).astype(dtype))

    def stamps(self):
        return self.numbers.integers(8, size=4) + self.pick("size", 1_700_000_000_000_000_000, 2**53, -(2**62), 0)

    def level(self):
        return self.call.pick(
            f"class of {self.name}", (1, 1.0, True, np.float64(1), self.module["Level"].LOW), churn=0.5
        )

    def table(self):
        return self.pick("kind", dict, dict, self.module["Doubling"])({self.level(): self.numbers.uniform(-1, 1)})

    def factor(self):
        classes = float, self.module["Squaring"], round, bool, np.float64, np.array
        return self.pick("class", *classes)(self.numbers.uniform(-1, 1))

    def material(self):
        return self.pick("member", *self.module["Material"])

    def buffer(self):
        return self.laid_out(self.numbers.uniform(-1, 1, 4)).view(
            self.pick("class", *[np.ndarray] * 4, np.memmap, Doubled)
        )

    def rng(self):
        return np.random.Generator(self.pick("bits", np.random.PCG64, np.random.MT19937)(self.call.numbers_seed))

    def legacy(self):
        return np.random.RandomState(self.call.numbers_seed)

    def formula(self, depth=None):
        depth = self.pick("depth", 4, 5, 1, 2) if depth is None else depth
        if depth == 0:
            return self.module["Leaf"](int(self.numbers.integers(4)))
        left = self.formula(depth - 1)
        right = left if self.numbers.random() < 0.2 else self.formula(int(self.numbers.integers(depth)))
        return self.module[self.numbers.choice(["Mean", "Product"])](left, right)

    def bonds(self):
        weight = self.pick("class", float, float, np.float64, round)
        return [
            (k % 4, weight(self.numbers.uniform(-1, 1)), "ab"[k % 2]) for k in range(self.pick("length", 17, 2, 70))
        ]

    def word(self):
        return self.pick("text", "abba", "baab", "abcab")

    def flags(self):
        return self.module["Flags"]()

    def scratch(self):
        return self.module["np"].ones(6)[1:5]

    def mirror(self):
        scratch, module = self.made["scratch"], self.module
        through_memory = module["np"].asarray(module.get("memoryview", memoryview)(scratch))
        return self.pick("sharing", through_memory, scratch.copy(), scratch, scratch[::-1], through_memory[::-1])

    def disturber(self):
        """One that holds the namespace itself could change any global, so that every call is resolved at run time."""
        by_name, by_key = self.module["disturb"], functools.partial(self.module["disturb_through"], self.module)
        return self.pick("access", *[by_name] * 7, by_key)

    def steps(self):
        return _disturbances(range(self.pick("length", 3, 4, 1, 0)), self.disturber(), self.constants)

    def hook(self):
        steps = _disturbances(itertools.cycle(range(4)), self.disturber(), self.constants)
        return self.pick("class", functools.partial(next, steps), steps.__next__)

    def manager(self):
        steps = _disturbances(itertools.cycle(range(4)), self.disturber(), self.constants)
        reusable = self.module["Stepping"](steps)

        @contextlib.contextmanager
        def for_one_use():
            with reusable:
                yield

        return self.pick("class", reusable, for_one_use())


def _disturbances(steps, disturb, constants):
    """Before each step, change the surroundings, and the arguments that never hold a value with a gradient."""
    for step in steps:
        disturb(step)
        for kind, argument in constants.items():
            if kind == "flags":
                argument.on, argument.level = not argument.on, step
            elif kind == "buffer":
                argument[:] = np.asarray(argument)[::-1] * 0.5 + 0.3
            else:
                argument[:] = [*argument[1:], argument[0]]
        yield step
