"""The data model and the calling conventions, mixed with exceptions and recursion."""

import contextlib
import dataclasses
import functools
import io
import itertools
import operator
import threading
import typing
from dataclasses import dataclass, field

import numba
import numpy as np
from casebook import case


def vector(r):
    return (r.normal(size=4),)


def number(r):
    return (0.7,)


def weigh(items):
    return sum((i + 1) * np.sin(v) for i, v in enumerate(items))


def uses_eval(n):
    return eval("n+1")


@case(vector)
def inactive_eval(x):
    return x[0] * uses_eval(2) * len(locals_of(3))


def locals_of(a):
    return locals()


@dataclass
class State:
    pos: np.ndarray
    vel: np.ndarray
    t: float = 0.0
    name: str = "a"
    hist: list = field(default_factory=list)

    def step(self, k, dt=0.1):
        self.vel = self.vel - dt * k * self.pos
        self.pos += dt * self.vel
        self.t += dt * k
        self.hist.append(self.pos.copy())
        return self

    def __add__(s, o):
        return State(s.pos + o.pos, s.vel + o.vel)


@case(lambda r: (State(r.normal(size=2), r.normal(size=2)), 0.5), wrt=(0, 1))
def state(s, k):
    for _ in range(20):
        s = s.step(k)
    z = s + s
    return np.sum(np.stack(s.hist) ** 2) * s.t, z


class P(typing.NamedTuple):
    a: float
    b: float = 1.5

    def m(self):
        return self.a * self.b


@case(number)
def typed_namedtuple_in_a_loop(x):
    p = P(x)
    for i in range(3):
        p = p._replace(b=p.m())
        p = P._make([p.b, np.sin(p.a)])
    return p._asdict()["a"] * p[-1] + P(*p).m() + P(**p._asdict()).b


@case(number)
def tuple_state(x):
    st = (x, 1.0, np.ones(2))
    for i in range(4):
        a, b, v = st
        st = (b * x, np.sin(a), v * a)
    return st


def deco(k):
    def d(f):
        @functools.wraps(f)
        def w(*a, scale=1.0, **kw):
            return k * scale * f(*a, **kw)

        return w

    return d


@deco(2.0)
@deco(3.0)
def dd(x, y=2.0):
    return np.sin(x) * y


@case(number)
def stacked_and_inner_decorators(x):
    @deco(x)
    def inner(v):
        return v * x

    return dd(x, y=x, scale=x) * inner(x)


@case(number)
def counter_closure(x):
    def make():
        c = 1.0

        def inc(d):
            nonlocal c
            c = c * d + 1
            return c

        return inc

    fs = [make() for _ in range(2)]
    for i in range(5):
        r = fs[i % 2](x)
    return r * fs[1](x)


@case(number)
def inner_recursion_with_a_memo(x):
    def fib(n):
        return x if n < 2 else np.sin(fib(n - 1)) * fib(n - 2) + 0.5

    memo = {}

    def g(n):
        if n not in memo:
            memo[n] = x if n < 2 else g(n - 1) * np.cos(g(n - 2))
        return memo[n]

    return fib(6) + g(15)


@case(vector)
def nested_try(x):
    y = x[0]
    for i in range(6):
        try:
            try:
                y = y * x[i]
                if i == 1:
                    raise KeyError("k")
            except KeyError:
                y = np.sin(y)
                raise ValueError from None
            finally:
                y = y + x[1]
        except (ValueError, IndexError) as e:
            if isinstance(e, IndexError):
                break
            y = y * y
    return y


def safe_div(a, b):
    try:
        return a / b
    except ZeroDivisionError:
        return a * a


@case(number)
def division_guarded_by_try(x):
    return safe_div(x, 0.0) * safe_div(x, x + 1)


def raiser(x, n):
    if n == 0:
        raise ValueError
    return raiser(x * x, n - 1)


@case(number)
def exception_leaves_a_recursion(x):
    try:
        y = raiser(x, 3)
    except ValueError:
        y = np.sin(x)
    return y


@case(lambda r: (r.normal(size=(3, 3)),))
def factorisation_retried_after_an_error(a):
    try:
        l = np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        l = np.linalg.cholesky(a @ a.T + np.eye(3))
    return np.sum(l**3)


@case(vector)
def matches(x):
    t = 0.0
    for cmd in [("add", x[0]), ("mul", x[1], 2), {"op": "neg", "z": x[2]}, x[3], "s", None]:
        match cmd:
            case ("add", v):
                t += v
            case ("mul", v, int(k)) if k > 1:
                t *= v * k
            case {"op": "neg", **rest}:
                t = -t * rest["z"]
            case float() as f:
                t = np.sin(t * f)
            case str():
                t += 1
            case _:
                t *= t
    return t


@case(lambda r: ([{"w": r.normal(size=(2, 2)), "act": a, "n": 2} for a in (np.tanh, np.sin, None)], r.normal(size=2)))
def layers(ls, h):
    for l in ls:
        h = l["w"] @ h
        if l["act"]:
            h = l["act"](h)
    return h


@case(vector)
def every_kind_of_parameter(x):
    def f(a, /, b=x[1], *c, d, e=x[2], **k):
        return a * b * d * e + sum(c) + sum(k.values())

    args = [x[0], x[3]]
    return f(x[0], d=x[1]) + f(*args, *x, **{"d": x[0], "q": x[1] ** 2})


@case(vector)
def dict_with_computed_keys(x):
    names = [f"p{i}" for i in range(4)]
    d = dict(zip(names, x))
    t = 0.0
    for n in sorted(d, reverse=True):
        if n.endswith("1") or n.split("p")[1] == "2":
            t = np.sin(t + d[n])
    e = {**d, "z": t}
    e |= {"p0": t * t}
    e.setdefault("y", t)
    return e.pop("z") * e["p0"] * e.get("y") * min(d.values()) * d[max(d, key=d.get)]


@numba.njit
def inplace_nj(a, k):
    for i in range(1, len(a)):
        a[i] += k * a[i - 1]


@case(vector)
def njit_helper_writes(x):
    c = np.ones(4)
    y = x * c
    inplace_nj(c, 2.0)
    inplace_nj(y, x[0])
    return weigh(y * c)


@case(vector)
def redirect(x):
    with contextlib.redirect_stdout(io.StringIO()) as f, threading.Lock():
        print(f"{x[0]:.2f} {x!r:>{10}} {x.sum()=}")
        y = x[0] * x[1]
    return y


class Meters(float):
    pass


@case(lambda r: (0.7, Meters(2.0)))
def subclass_of_float(x, m):
    return x * x * m


@case(vector)
def accumulator_starts_as_an_integer(x):
    t = 0
    n = 0
    for v in x:
        if v > 0:
            t += v * v
            n += 1
    return t / max(n, 1) + (t if t else 1)


@case(vector)
def zeros_list(x):
    acc = [0] * 3
    arrs = [np.zeros(2) for _ in range(3)]
    for i in range(9):
        acc[i % 3] += x[i % 4] ** 2
        arrs[i % 3] += x[:2] * i
        arrs[0][1] *= 0.5
    return weigh(acc) + np.sum(np.array(arrs) ** 2) + np.mean(acc) + np.sum(sum(arrs)) + np.dot(acc, acc) + np.max(acc)


class Poly:
    def __init__(s, c):
        s.c = list(c)

    def __getitem__(s, i):
        return s.c[i]

    def __setitem__(s, i, v):
        s.c[i] = v

    def __len__(s):
        return len(s.c)

    def __call__(s, t):
        return functools.reduce(lambda a, c: a * t + c, s.c, 0.0)

    def __contains__(s, v):
        return False

    def __bool__(s):
        return True


@case(vector)
def poly(x):
    p = Poly(x)
    p[0] *= p[-1]
    return p(x[1]) if p and 3 not in p else 0.0


@case(vector)
def poly_iter(x):
    return weigh(list(Poly(x)))


@case(vector)
def operator_getters(x):
    g = operator.attrgetter("a")
    m = operator.methodcaller("m")
    return g(P(x[0])) * operator.neg(x[1]) * functools.reduce(operator.add, x) * operator.itemgetter(0, 2)(x)[1]


@case(vector)
def meth_caller(x):
    return operator.methodcaller("m")(P(x[0], x[1]))


GET = operator.itemgetter(1)


@case(vector)
def global_getter(x):
    return GET(x) * x[0]


@case(vector)
def tee(x):
    a, b = itertools.tee(x)
    next(b)
    return sum(p * q for p, q in zip(a, b))


@case(vector)
def cycle(x):
    return (
        sum(v * i for i, v in zip(range(7), itertools.cycle(x)))
        + sum(itertools.dropwhile(lambda v: v > 0, x))
        + sum(itertools.filterfalse(lambda v: v > 0, x))
    )


@case(vector)
def groupby(x):
    return weigh([sum(g) for k, g in itertools.groupby(x, key=lambda v: v > 0)])


class Link:
    def __init__(s, v, nxt=None):
        s.v, s.nxt = v, nxt


@case(vector)
def linked(x):
    head = None
    for v in x:
        head = Link(v * v, head)
    t = 0.0
    while head is not None:
        t = np.sin(t + head.v)
        head = head.nxt
    return t


@case(vector, outcome="either")
def dataclass_as_dict(x):
    s = State(x * x, x)
    d = dataclasses.asdict(s)
    return np.sum(d["pos"] * dataclasses.astuple(s)[1]) + sum(
        np.sum(getattr(s, f.name)) for f in dataclasses.fields(s) if f.name in ("pos", "vel")
    )


@case(vector)
def variable_bound_on_some_paths(x):
    for v in x:
        if v > 0:
            best = v * v
    return best


@case(vector)
def reversed_enumerate_and_strict_zip(x):
    l = [v * v for v in x]
    return (
        sum(i * v for i, v in reversed(list(enumerate(l))))
        + sum(a * b for a, b in zip(l[::-1], reversed(x), strict=True))
        + sum(abs(v) for row in x.reshape(2, 2).T for v in row)
    )


@case(vector)
def nested_dataclass_taken_apart(x):
    s = State([x * x, (x[0], 2.0)], State(x, {"k": np.sin(x)}))
    d, t = dataclasses.asdict(s), dataclasses.astuple(s)
    d["vel"]["pos"][0] = 0.0
    return weigh(d["pos"][0] * d["vel"]["pos"] * t[1][1]["k"]) * t[0][1][0] + x[0]


@case(vector, outcome="either")
def groups_that_have_gone_stale(x):
    groups = list(itertools.groupby(x, key=lambda v: v > 0))
    return x[0] + sum(sum(group) for _, group in groups)


@case(vector)
def attributes_of_an_array_assigned(x):
    z, square = np.empty(4, complex), np.zeros((2, 2))
    z.real = x
    z.imag = x * x
    square.flat = abs(z)
    return weigh(square.ravel())
