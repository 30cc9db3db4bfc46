"""Everyday idioms: iterators, containers, classes, context managers and logging."""

import abc
import contextlib
import copy
import dataclasses
import enum
import functools
import heapq
import io
import itertools
import logging
import math
import operator
import types
from collections import defaultdict, deque
from dataclasses import dataclass, field

import numba
import numpy as np
from casebook import case

import s2sgrad


def vector(r):
    return (r.normal(size=4),)


def number(r):
    return (0.7,)


log = logging.getLogger("x")
HIST = []
LASTV = None


def weigh(items):
    return sum((i + 1) * np.sin(v) for i, v in enumerate(items))


@case(vector)
def logging_and_formatting(x):
    log.debug("x %s", x)
    logging.debug("a %f", x[0])
    s = "%.2f" % x[1]
    t = "{:.1f}".format(x[2]) + str(x) + ", ".join(f"{v:.2f}" for v in x)
    return np.sum(x**3) * len(s)


@case(vector)
def global_history(x):
    global LASTV
    y = np.sum(x**2)
    HIST.append(y)
    LASTV = y
    return y * x[0]


@case(vector)
def stored_zip(x):
    pairs = zip(x, x[1:])
    first = next(pairs)
    return first[0] * sum(a * b for a, b in pairs)


@case(vector)
def iter_next(x):
    it = iter([v * v for v in x])
    a = next(it)
    b = next(it)
    return a * np.sin(b) + sum(it)


@case(vector)
def generator_function_with_break(x):
    def g(v):
        for i in range(len(v)):
            if i == 2:
                continue
            yield v[i] * v[0]
        yield v[1]

    t = 0.0
    for a in g(x):
        if a > 100:
            break
        t = np.sin(t + a)
    return t + weigh(list(g(x * x)))


@case(vector)
def zip_of_two_generators(x):
    return weigh([a * b for a, b in zip((v * v for v in x), (np.sin(v) for v in x))])


@case(vector)
def itertools_over_sources(x):
    return (
        weigh(list(itertools.accumulate(x, operator.mul)))
        + sum(a * b for a, b in itertools.combinations(x, 2))
        + sum(a * b * b for a, b in itertools.pairwise(x))
        + weigh(list(itertools.chain(x, [x[0]])))
        + sum(a * b for a, b in itertools.product(x, x[:2]))
        + weigh(list(itertools.islice(x, 1, 3)))
        + math.prod(x)
        + math.fsum(x)
    )


@case(vector)
def itertools_over_indices(x):
    t = 0.0
    for i, j in itertools.product(range(4), range(3)):
        t += x[i] * x[j] * i
    for i, j in itertools.combinations(range(4), 2):
        t += np.sin(x[i] - x[j])
    for k, v in zip(itertools.count(), x):
        t += k * v * v
    for idx in np.ndindex(4):
        t += x[idx] ** 3
    return t


@case(vector)
def default_dicts(x):
    d = defaultdict(float)
    e = defaultdict(list)
    for i, v in enumerate(x):
        d[i % 2] += v * v
        e[i % 3].append(v)
    return weigh(list(d.values())) + sum(weigh(l) for l in e.values())


@case(vector)
def deque_rotation(x):
    q = deque(x)
    q.appendleft(q.pop() * 2)
    a = q.popleft()
    return a * weigh(q)


@case(vector)
def unzip(x):
    a, b = zip(*[(v, v * v) for v in x])
    return weigh(a) * weigh(b)


@dataclass(frozen=True)
class Cfg:
    a: float
    b: float = 2.0
    c: list = field(default_factory=list)

    def __post_init__(self):
        object.__setattr__(self, "b", self.b * self.a)


@case(number)
def frozen_dataclass_with_post_init(x):
    c = Cfg(x)
    d = dataclasses.replace(c, a=x * x)
    d.c.append(x)
    return c.b * d.b * d.a * d.c[0]


class Slots:
    __slots__ = ("u", "v")
    count = 3

    def __init__(self, u):
        self.u = u
        self.v = u * u

    @staticmethod
    def st(a):
        return a * a

    @classmethod
    def mk(cls, a):
        return cls(a * cls.count)

    def __iter__(self):
        yield self.u
        yield self.v

    def __neg__(self):
        return Slots(-self.u)

    def __iadd__(self, o):
        self.u += o
        return self

    def __len__(self):
        return 2


@case(number)
def class_with_slots(x):
    s = Slots.mk(x)
    s += x * x
    a, b = -s
    return s.st(a) * b * len(s)


@case(lambda r: (Slots(0.4),))
def source_with_slots(s):
    return s.u * np.sin(s.v)


@case(lambda r: ({"a": [0.3, r.normal(size=2)], "b": (0.2, {"c": 1.2})},))
def shallow_and_deep_copies(p):
    q = copy.deepcopy(p)
    q["a"][1] *= q["a"][0]
    r = copy.copy(p)
    r["z"] = 1.0
    return np.sum(q["a"][1] ** 2) * r["b"][1]["c"] * q["b"][0]


@case(lambda r: (list(r.normal(size=100)),))
def long_list_source(p):
    return sum(a * b for a, b in zip(p, p[1:])) + np.sum(np.array(p) ** 3)


@case(lambda r: ({f"k{i}": r.normal(size=2) for i in range(80)},))
def large_dict_source(p):
    return sum(np.sum(np.sin(v)) * len(k) for k, v in p.items())


@case(vector)
def suppress(x):
    y = x[0]
    with contextlib.suppress(IndexError):
        for i in range(10):
            y = np.sin(y) * x[i]
    return y


@case(vector)
def try_loop(x):
    t = 0.0
    for v in x:
        try:
            t += math.log(v) * v
        except ValueError:
            t *= v
            continue
        finally:
            t = np.sin(t)
        t += v
    return t


@case(vector)
def try_write(x):
    y = np.zeros(6)
    try:
        for i in range(6):
            y[i] = x[i] ** 2
    except IndexError:
        y[5] = y[0] * y[1]
    return weigh(y)


class CM:
    def __init__(self, v):
        self.v = v

    def __enter__(self):
        self.v = self.v * 2
        return self

    def __exit__(self, *a):
        self.v = np.sin(self.v)


@case(number)
def own_context_manager(x):
    with CM(x) as c:
        y = c.v * x
    return y * c.v


@contextlib.contextmanager
def timer(name):
    yield


@case(number)
def generator_context_manager(x):
    with timer("a"), np.errstate(all="ignore"):
        y = np.sin(x) * x
    return y


@numba.njit
def nj(x, n):
    t = 0.0
    for i in numba.prange(n):
        t += x[i] ** 2 * i
    return t


@case(vector)
def njit_call(x):
    return nj(x, 4) * nj(np.ones(4), 3)


@case(vector)
def local_import(x):
    import math as mm

    from numpy import linalg as la

    return mm.sin(x[0]) * la.norm(x)


@case(vector, outcome="either")
def local_class(x):
    class A:
        def __init__(s, v):
            s.v = v

        def f(s):
            return s.v * x[0]

    return A(x[1]).f()


@case(vector)
def variable_starts_as_none(x):
    prev = None
    t = 0.0
    for v in x:
        if prev is not None:
            t += prev * v
        prev = v
    best = None
    for v in x:
        if best is None or v > best:
            best = v
    return t * best


@case(vector)
def sort_key(x):
    items = [(v, str(i)) for i, v in enumerate(x)]
    items.sort(key=operator.itemgetter(0))
    items = sorted(items, reverse=True)
    return weigh([a for a, _ in items]) * min(items)[0] * max(items, key=lambda p: -p[0])[0]


class Node:
    def __init__(s, v, kids=()):
        s.v = v
        s.kids = list(kids)

    def total(s):
        return np.sin(s.v) * (1 + sum(k.total() for k in s.kids))


@case(lambda r: (Node(0.3, [Node(0.5, [Node(0.1)]), Node(0.9)]),))
def tree(n):
    return n.total()


class Kind(enum.Enum):
    A = 1
    B = 2


@case(lambda r: (0.7, Kind.B))
def enums(x, k):
    match k:
        case Kind.A:
            return x
        case Kind.B | None:
            return x * x * k.value


@case(vector)
def table_of_functions(x):
    t = {"a": np.sin, "b": lambda v: v * x[0], "c": math.exp}
    y = x[1]
    for k in "abcab"[: len(x)]:
        y = t[k](y)
    return y


@case(vector)
def namespace_and_bound_append(x):
    s = types.SimpleNamespace(a=x[0], b=x * x)
    s.c = s.a * s.b
    l = []
    push = l.append
    push(s.a)
    return np.sum(s.c) * l[0] * getattr(s, "zz", 2.0)


@case(vector)
def sets(x):
    seen = set()
    t = 0.0
    for i in [0, 1, 1, 3]:
        if i not in seen:
            seen.add(i)
            t += x[i] ** 2
    for i in sorted(seen):
        t *= x[i]
    return t


@case(vector)
def tuple_keys(x):
    d = {(i, j): x[i] * x[j] for i in range(3) for j in range(i)}
    return sum(v * i for (i, j), v in d.items()) * d[2, 1]


@case(vector)
def matrix_lists(x):
    m = [[0.0] * 3 for _ in range(3)]
    for i in range(3):
        for j in range(3):
            m[i][j] += x[i] * x[j + 1]
    return np.linalg.det(np.array(m) + np.eye(3)) + weigh(x.tolist())


@case(vector, expect=lambda x: (np.array([x[1], 0, 0, 0]) + 2 * x,))
def stop_gradient_on_nests(x):
    d = s2sgrad.stop_gradient({"a": x, "l": [x[1]]})
    c = s2sgrad.stop_gradient(x)
    return d["l"][0] * x[0] + np.sum(x * c) + np.sum(d["a"] * x)


class Base(abc.ABC):
    scale = 2.0

    @abc.abstractmethod
    def f(self, x): ...
    @functools.cached_property
    def big(self):
        return self.w**2

    def __getattr__(self, n):
        if n == "zz":
            return self.w * 3
        raise AttributeError(n)


class Kid(Base):
    def __init__(self, w):
        self.__p = w
        self.w = w

    def f(self, x):
        return self.__p * x * self.scale * self.big * self.big * self.zz

    @property
    def p(self):
        return self.__p

    @p.setter
    def p(self, v):
        self.__p = v * v


@case(number)
def classes(x):
    k = Kid(x)
    k.p = x
    return k.f(x) * k.p


@case(lambda r: (Kid(0.4), 0.3), wrt=(1,))
def constant_object_with_a_cached_property(k, x):
    return k.f(x)


def rec(x, n, **kw):
    return x if n == 0 else rec(np.sin(x) * kw.get("s", 1.0), n - 1, **kw)


@case(number)
def deep_recursion_with_keywords(x):
    return rec(x, 300, s=1.1) + rec(x, 3, s=x)


@case(vector)
def while_true(x):
    t = x[0]
    n = 0
    while True:
        t = np.cos(t * x[1])
        n += 1
        if n > 4:
            break
    print(t, *x, end="", file=io.StringIO())
    return t


@case(lambda r: (r.normal(size=3) + 1j * r.normal(size=3), 0.3), wrt=(0, 1))
def complex_parts_of_a_written_array(z, a):
    w = z * np.exp(1j * a)
    w[0] = w[1] * a
    return np.sum(np.abs(w) ** 2 * w.real + w.imag) + complex(a, a * a).imag


@case(
    lambda r: (*[r.normal(size=3)] * 2,),
    wrt=(0, 1),
    expect=lambda a, b: (b * b * np.array([1, 0, 0]), 2 * a * b * np.array([1, 0, 0])),
)
def one_array_in_two_positions(a, b):
    l = []
    for v in (a, b):
        l.append(v)
    return l[0][0] * l[1][0] ** 2


@case(vector)
def heap_of_constants(x):
    h = [(i * 7 % 4, i) for i in range(4)]
    heapq.heapify(h)
    t = 1.0
    while h:
        _, i = heapq.heappop(h)
        t = np.sin(t * x[i])
    return t


@case(vector)
def vars_of_an_object(x):
    P = Cfg(x[0], x[1])
    return sum(v * v for k, v in vars(P).items() if k != "c")


@case(vector)
def any_all_and_next(x):
    if any(v > 0 for v in x) and not all(v > 0 for v in x) and 1 < len(x) <= 4:
        return next(v * v for v in x if v > 0) + round(x[0], 1) * 0 + abs(x[1]) + divmod(x[2], 0.3)[1]
    return x[0]
