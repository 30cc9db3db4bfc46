"""Values that leave the compiler's sight, through globals, libraries and recursion. Each is right or refused."""

import collections
import functools
import json
import math
import random
import statistics
import time
import warnings

import numpy as np
from casebook import case
from scipy import stats

import s2sgrad


def vector(r):
    return (r.normal(size=4),)


def number(r):
    return (0.7,)


def weigh(items):
    return sum((i + 1) * np.sin(v) for i, v in enumerate(items))


def opaque_helper(n):
    try:
        return np.arange(n) * 1.0
    finally:
        pass


DATA = np.array([1.0, 2.0, 3.0, 4.0])
CFG = {"a": 2.0, "n": 3, "w": [1.0, 2.0]}
SCR = np.zeros(4)


@case(vector)
def globals_after_an_unseen_call(x):
    c = opaque_helper(4)
    t = 0.0
    for i in range(CFG["n"]):
        t += x[i] * DATA[i] * c[i] * CFG["a"] * CFG["w"][1]
    return t + np.sum(x * DATA * c)


def recw(a, x, n):
    if n == 0:
        return
    a[n] = a[n - 1] * x[n] + x[0]
    recw(a, x, n - 1)


@case(vector)
def recursion_writes_an_argument(x):
    a = np.ones(4)
    recw(a, x, 3)
    return weigh(a)


def recg(x, n):
    if n == 0:
        SCR[:] = x * x
        return 0.0
    return recg(x, n - 1)


@case(vector, outcome="either")
def recursion_writes_a_global(x):
    recg(x, 3)
    return weigh(SCR * x)


def readg(n):
    return weigh(SCR) if n == 0 else readg(n - 1)


@case(vector, outcome="either")
def recursion_reads_an_active_global(x):
    SCR[:] = x * x
    return readg(3) * x[0]


@case(vector)
def buffer_from_a_library(x):
    b = np.random.default_rng(0).normal(size=4)
    b[1] = x[0] * b[2]
    b *= x
    c = np.fromiter(range(4), float)
    c += x * x
    return weigh(b * c)


@case(vector, outcome="either")
def foreign_view(x):
    a = np.ones(4)
    v = np.trim_zeros(a)
    v[0] = x[0] * x[1]
    return weigh(a * x)


@case(vector)
def foreign_list(x):
    l = json.loads("[1.0, 2.0]")
    l.append(x[0])
    l[0] *= x[1]
    d = json.loads('{"a": 1.5}')
    d["b"] = x[2]
    return weigh(l) * d["a"] * d["b"]


@case(vector, outcome="either")
def counter(x):
    c = collections.Counter()
    c["a"] += x[0]
    c["a"] += x[1]
    return c["a"] * x[2]


@case(vector, outcome="either")
def set_of(x):
    return sum({x[0], x[1]}) * x[2]


@case(vector, outcome="either")
def statistics_module(x):
    return statistics.fmean(list(x)) * x[0]


@case(vector, outcome="either")
def array_of_objects(x):
    a = np.empty(2, dtype=object)
    a[0] = x[0]
    a[1] = x[1] * x[0]
    return a[0] * a[1]


@case(vector, outcome="either")
def write_through_flat(x):
    y = np.zeros(4)
    y.flat[1] = x[0] * x[1]
    return weigh(y) + x[0]


@case(vector, outcome="either")
def read_through_flat_and_nditer(x):
    return x.flat[0] * x[1] + sum(v * v for v in np.nditer(x))


@case(vector, outcome="either")
def put(x):
    y = np.zeros(4)
    np.put(y, [1], x[0])
    np.putmask(y, y == 0, x * x)
    return weigh(y) + x[0]


@case(vector, outcome="either")
def shuffle(x):
    y = x * x
    np.random.default_rng(0).shuffle(y)
    return weigh(y)


@case(vector, outcome="either")
def active_mean_of_a_draw(x):
    return np.sum(np.random.default_rng(0).normal(x, 1.0) ** 2) + x[0]


@case(vector, outcome="either")
def vectorize(x):
    return np.sum(np.vectorize(lambda v: v * x[0])(DATA)) + x[1]


@case(vector, outcome="either")
def apply_axis(x):
    return np.sum(np.apply_along_axis(lambda v: v * x, 0, DATA)) + x[1]


@case(vector, outcome="either")
def fromfunction(x):
    return np.sum(np.fromfunction(lambda i: i * x[0], (3,))) + x[1]


class Stop(Exception):
    pass


@case(number, outcome="either")
def value_inside_an_exception(x):
    try:
        raise Stop(x * x)
    except Stop as e:
        return e.args[0] * x


@case(vector, outcome="either")
def matrix(x):
    return np.sum(np.matrix([[1.0, 2.0], [3.0, 4.0]]) * x.reshape(2, 2))


@case(vector, outcome="either")
def masked(x):
    return (np.ma.masked_array(DATA, [0, 1, 0, 0]) * x).sum()


@case(vector, outcome="either")
def structured(x):
    a = np.zeros(2, dtype=[("p", float)])
    a["p"] = x[:2] ** 2
    return np.sum(a["p"]) + x[3]


@case(vector, outcome="either")
def round_trip_through_hex(x):
    return float.fromhex(float(x[0]).hex()) * x[1]


@case(vector, outcome="either")
def read_through_a_memoryview(x):
    y = x * x
    m = memoryview(y)
    return m[0] * x[1]


@case(vector, outcome="either")
def shape_is_assigned(x):
    y = x * x
    y.shape = (2, 2)
    return y[0, 1]


@case(vector, outcome="either")
def real_part_is_assigned(x):
    z = np.zeros(4, complex)
    z.real = x
    z.imag[:] = x * x
    return np.sum(np.abs(z))


@case(vector, outcome="either")
def broadcast_sees_a_later_write(x):
    y = x * x
    b = np.broadcast_to(y, (2, 4))
    y[0] = x[1]
    return np.sum(np.sin(b))


@case(vector, outcome="either")
def stop_write(x):
    y = x * x
    c = s2sgrad.stop_gradient(y)
    c[0] = 1.0
    return np.sum(y)


@case(vector)
def timing(x):
    t0 = time.perf_counter()
    y = np.sum(x**2)
    dt = time.perf_counter() - t0
    if dt > 100:
        warnings.warn(f"slow {y}")
    return y * random.Random(1).random()


@case(lambda r: (r.normal(size=4), [1.0, 2.0, 3.0, 4.0], np.int64(2), np.arange(4)))
def constant_lists_and_indices(x, l, k, idx):
    return np.sum((x - l) ** k) + np.dot(l, x) + x[k] + np.sum(x[idx[::-1]] * x) + np.sum(x[[True, False, True, False]])


class Vec:
    __array_ufunc__ = None

    def __init__(s, a, b):
        s.a, s.b = a, b

    def __add__(s, o):
        return Vec(s.a + o.a, s.b + o.b) if isinstance(o, Vec) else NotImplemented

    def __radd__(s, o):
        return s if o == 0 else NotImplemented

    def __mul__(s, o):
        if not isinstance(o, (int, float)):
            return NotImplemented
        return Vec(s.a * o, s.b * o)

    __rmul__ = __mul__

    def __abs__(s):
        return math.hypot(s.a, s.b)

    def __lt__(s, o):
        return s.a < o.a

    def __eq__(s, o):
        return False

    def __repr__(s):
        return f"V{s.a}"


@case(vector)
def operators_that_return_not_implemented(x):
    vs = [Vec(x[i], x[i + 1]) for i in range(3)]
    t = sum(v * x[0] for v in vs)
    t = x[1] * t + min(vs)
    repr(t)
    return abs(t)


class Count:
    def __init__(s, x):
        s.x = x
        s.i = 0

    def __iter__(s):
        return s

    def __next__(s):
        if s.i >= 3:
            raise StopIteration
        s.i += 1
        return s.x[s.i] * s.x[0]


@case(vector)
def own_iter(x):
    return weigh(list(Count(x)))


class Params(dict):
    def __getattr__(s, n):
        try:
            return s[n]
        except KeyError:
            raise AttributeError(n)


@case(vector)
def attrdict(x):
    p = Params(a=x[0])
    p["b"] = x[1]
    return p.a * np.sin(p.b)


class Bag:
    def __init__(s, **kw):
        s.__dict__.update(kw)


@case(vector)
def bag(x):
    b = Bag(a=x[0], v=x * x)
    return b.a * np.sum(b.v)


@functools.lru_cache(None)
def table(n):
    return np.linspace(0, 1, n)


@case(vector)
def cached_table(x):
    return np.sum(np.sin(table(4) * x))


@functools.singledispatch
def sd(v):
    return v * v


@case(number, outcome="either")
def single_dispatch(x):
    return sd(x)


@case(lambda r: (r.normal(size=4), [np.sin, np.cos, lambda v: v * v]))
def fn_list(x, fs):
    for k in range(5):
        x = fs[k % 3](x)
    return x


@case(vector)
def no_rule_in_a_loop_only_in_a_condition(x):
    q = 0.5
    for i in range(3):
        q = np.unique(q * x)[0]
    return x[0] if q > 1e9 else x[1] ** 2


@case(vector, outcome="either")
def no_rule_feeds_itself_in_a_loop(x):
    q = x[0]
    for i in range(3):
        q = np.unique(q * x)[0]
    return q + x[1]


@case(vector)
def swap_del(x):
    l = list(x)
    l[0], l[-1] = l[-1], l[0]
    del l[1]
    l[1:] = l[:0:-1]
    l *= 2
    l.remove(l[0])
    t = tuple(l)[::2] + (x[0],)
    a, *b = t
    return weigh(b) * a


@case(vector)
def generator_kept_in_a_list(x):
    def sq(v):
        for a in v:
            yield a * a

    g = sq(x)
    l = [g]
    return weigh(list(l[0])) + weigh(dict(enumerate(x)).values())


@case(vector)
def many_returns(x):
    for i in range(4):
        for j in range(4):
            if i * j == 6:
                return x[i] * x[j], {"a": x[0]}
    return x[0], {"a": x[1]}


@case(vector, outcome="either")
def float_bound_of_a_grid(x):
    return np.sum(np.mgrid[x[0] : 4.0 : 3j] ** 2) + x[1]


@case(vector, outcome="either")
def float_bound_in_a_concatenation(x):
    return np.sum(np.r_[x[0] : 4.0, x] ** 2)


@case(vector)
def concatenation_by_subscript(x):
    return weigh(np.r_[x, 1.0, x[0]]) + np.sum(np.c_[x, x * x] ** 2)


@case(vector)
def frozen_distribution(x):
    return stats.norm(x[0], scale=2.0).logpdf(x).sum() + stats.norm(0, 2.5).logpdf(x[1])


@case(vector)
def out_given_by_position_to_a_function(x):
    constant, rounded, running = np.arange(4.0), x * x, np.zeros(4)
    before = x * constant
    np.round(constant * 2.6, 0, constant)
    (x * 3).round(0, rounded)
    np.cumsum(x, 0, None, running)
    return weigh(before * constant + rounded * x + running)
