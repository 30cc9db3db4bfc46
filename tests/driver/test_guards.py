"""One derivative is called again after its arguments or its surroundings have changed. Nothing may stay frozen."""

import collections
import contextlib
import enum
import functools
import io
import logging
import math
import sys
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.oracle import X, check, differences

from s2sgrad import TransformError, checkpointed, grad, hessian, jvp, value_and_grad
from s2sgrad.driver import pipeline


def check_before_and_after(f, change, *rest):
    derivative = value_and_grad(f)
    check(f, fresh=lambda: rest, derivative=derivative)
    before = f(X, *rest)
    change()
    assert f(X, *rest) != before
    check(f, fresh=lambda: rest, derivative=derivative)


def test_the_members_of_an_enum_have_properties_methods_and_state():
    settings = {"scale": 1.0}

    class Material(enum.Enum):
        STEEL = (2.0, [3.0])

        def __init__(self, density, table):
            self.density = density

        @property
        def stiffness(self):
            return settings["scale"] * self.density

        def energy(self, strain):
            return self.stiffness * self.value[1][0] * np.sum(strain**2)

    def f(x, material):
        return material.stiffness * x[0] + material.energy(x) + len(material.name)

    check_before_and_after(f, lambda: settings.update(scale=3.0), Material.STEEL)
    check_before_and_after(f, lambda: setattr(Material.STEEL, "density", 5.0), Material.STEEL)
    check_before_and_after(f, lambda: Material.STEEL.value[1].insert(0, 7.0), Material.STEEL)


class ClassProperty:
    def __init__(self, getter):
        self.getter = getter

    def __get__(self, instance, owner):
        return self.getter(owner)


def test_descriptors_of_a_class_and_of_its_metaclass():
    class Meta(type):
        @property
        def width(cls):
            return 3.0 * cls.cells

    class Grid(metaclass=Meta):
        cells = 2

        @ClassProperty
        def step(cls):
            return 1 / cls.cells

    def assigning(x):
        Grid.cells = x[0]
        return Grid.step + Grid.width

    check_before_and_after(lambda x: Grid.step * x[0] + Grid.width * x[1], lambda: setattr(Grid, "cells", 4))
    check(assigning)


def test_a_lazy_attribute_is_computed_once():
    class Lazy:
        def __init__(self, getter):
            self.getter = getter

        def __get__(self, instance, owner):
            setattr(instance, self.getter.__name__, value := self.getter(instance))
            return value

    class Model:
        rate = 2.0

        @Lazy
        def first_rate(self):
            return self.rate

    def f(x, model):
        first = model.first_rate
        model.rate = x[1]
        return first * model.first_rate * x[0]

    check(f, fresh=lambda: [Model()], gradient=[4, 0, 0, 0])


def test_a_module_that_computes_its_attributes():
    module, settings = types.ModuleType("constants"), {"gravity": 9.8}
    module.__getattr__ = lambda name: settings[name] if name in settings else object.__getattribute__(module, name)

    def f(x):
        settings["gravity"] = x[1]
        return module.gravity * x[0]

    check(f)


def test_a_class_that_counts_its_calls_compiles_once(monkeypatch):
    class Model:
        calls = 0

        def loss(self, x):
            Model.calls += 1
            return self.calls * x

    derivative, compiled, load = grad(Model().loss), [], pipeline.load
    monkeypatch.setattr(pipeline, "load", lambda *args: compiled.append(0) or load(*args))
    assert [derivative(1.0) for _ in range(3)] == [1, 2, 3]
    assert len(compiled) == 1


def test_defaults_are_those_of_the_call():
    def scaled(x, factor=1.0, *, power=2.0):
        return factor * x**power

    def f(x):
        return np.sum(scaled(x))

    check_before_and_after(f, lambda: scaled.__kwdefaults__.update(power=3.0))
    check_before_and_after(f, lambda: setattr(scaled, "__defaults__", (2.0,)))
    derivative = grad(scaled, wrt="power")
    assert derivative(2.0) == pytest.approx(16 * math.log(2))
    scaled.__kwdefaults__["power"] = 1.0
    assert derivative(2.0) == pytest.approx(4 * math.log(2))


def test_defaults_that_a_namedtuple_is_given_later():
    point = collections.namedtuple("point", "x y")
    point.__new__.__defaults__ = (2.0,)
    check_before_and_after(lambda x: point(x[0]).y * x[1], lambda: setattr(point.__new__, "__defaults__", (3.0,)))


def test_the_keywords_of_a_partial_and_the_attributes_of_a_function():
    def scaled(x, factor):
        return factor * scaled.gain * len(scaled.__name__) * np.sum(x)

    scaled.gain, f = 1.0, functools.partial(scaled, factor=2.0)
    check_before_and_after(f, lambda: f.keywords.update(factor=3.0))
    check_before_and_after(f, lambda: setattr(scaled, "gain", 4))
    check_before_and_after(f, lambda: setattr(scaled, "__name__", "longer_name"))


def test_a_function_or_a_setting_of_a_library_is_replaced(monkeypatch):
    def f(x):
        return math.tau * math.erf(x[0]) + logging.root.level * x[1]

    check_before_and_after(f, lambda: monkeypatch.setattr(math, "erf", math.tanh))
    check_before_and_after(f, lambda: monkeypatch.setattr(math, "tau", 6.0))
    check_before_and_after(f, lambda: monkeypatch.setattr(logging.root, "level", 5))


def test_writes_go_to_the_present_sys_stdout():
    def f(x):
        print("first", file=sys.stdout)
        with contextlib.redirect_stdout(io.StringIO()):
            sys.stdout.write("hidden")
        sys.stdout.write(f"{x}\n")
        return x * x

    derivative = grad(f)
    for _ in range(2):
        with contextlib.redirect_stdout(io.StringIO()) as captured:
            assert derivative(1.0) == 2.0
        assert captured.getvalue() == "first\n1.0\n"


@pytest.mark.parametrize("key", [1.0, True, np.float32(1)])
def test_keys_that_are_equal_but_of_another_class(key):
    def f(x, table):
        total = 0.0
        for level in table:
            u = np.full(4, level)
            u[:] = 3.1 * x
            total += np.sum(u * x) + u.itemsize
        return total

    derivative = value_and_grad(f)
    derivative(X, {1: "a"})
    assert derivative(X, {key: "a"})[0] == f(X, {key: "a"})
    derivative = grad(lambda table: sum(table.values()))
    assert [type(*derivative({each: 2.0})) for each in (1, key)] == [int, type(key)]


# Subclasses of `float` and `ndarray`


class Parameter(np.ndarray):
    label = "weights"


class Metres(float):
    pass


class Squaring(float):
    def __rmul__(self, other):
        return other * other


@pytest.fixture(params=["memory-mapped", "byte-swapped", "subclass"])
def unusual(request, tmp_path):
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    return {"memory-mapped": mapped, "byte-swapped": X.astype(">f8"), "subclass": X.view(Parameter)}[request.param]


def cubes(x):
    return np.sum(x**3) + x[0] * len(x) + sum(each for each in x[1:]) + x.mean() * x.shape[0]


def test_an_unusual_array_is_a_source(unusual, backend):
    slope = 3 * X**2 + [5, 2, 2, 2]
    check(cubes, fresh=tuple, derivative=lambda _: value_and_grad(cubes, backend=backend)(unusual), gradient=slope)
    assert grad(cubes)(unusual).dtype == unusual.dtype


def test_an_unusual_array_is_a_source_in_an_object_and_in_other_modes(unusual):
    gradient = grad(lambda model: np.sum(model.w**2) * model.b)(types.SimpleNamespace(w=unusual, b=Metres(2.0)))
    assert_allclose(gradient.w, 4 * X)
    assert gradient.b == pytest.approx(np.sum(X**2))
    assert jvp(lambda x: np.sum(x**2))(unusual, tangents=np.ones(4))[1] == pytest.approx(2 * X.sum())
    assert_allclose(hessian(lambda x: np.sum(x**3))(unusual), np.diag(6 * X))


def test_a_subclass_of_float_is_a_source_and_a_constant():
    def f(x, c):
        return c * math.sin(x) * x

    slope = pytest.approx(3 * (math.sin(2) + 2 * math.cos(2)))
    assert grad(f)(Metres(2.0), Metres(3.0)) == slope
    assert jvp(f)(Metres(2.0), Metres(3.0), tangents=1.0)[1] == slope


def test_a_subclass_with_arithmetic_of_its_own_is_refused():
    with pytest.raises(TransformError, match="Squaring"):
        grad(lambda x, c: float(x[1]) * c)(X, Squaring(2.0))
    with pytest.raises(TransformError, match="MaskedArray"):
        grad(lambda model: np.sum(model.w * 2.0))(types.SimpleNamespace(w=np.ma.masked_less(X, 1.0)))


def test_a_memory_mapped_array_is_filled():
    def f(x, out):
        for t in range(1, 4):
            out[t] = out[t - 1] * x[t]
        return np.sum(out * x)

    check(f, fresh=lambda: [np.ones(4).view(np.memmap)])


def written_and_rebound(v):
    for _ in range(3):
        v[0] += v[1]
        v = np.sin(v)
    return v @ v


def walked_under_checkpoints(v):
    total = 1.0
    for element in checkpointed(v):
        total = np.sin(total * element)
    return total


@pytest.mark.parametrize("f", [written_and_rebound, walked_under_checkpoints])
def test_a_memory_mapped_source_in_a_loop(f):
    check(f, X.view(np.memmap), gradient=differences(f, X))


@pytest.mark.parametrize("level", [enum.IntEnum("Level", "LOW HIGH").HIGH, enum.Enum("Gain", {"A": 2.0}, type=float).A])
def test_a_member_of_a_numeric_enum_is_a_number(level):
    check(lambda x, level: x * x * level, X, level)
    assert_allclose(hessian(lambda x, level: np.sum(x * x * level))(X, level), 4 * np.eye(4))


def test_super_reads_the_data_and_the_new_of_a_base():
    class Base:
        rate, only = 2.0, None

    class Single(Base):
        rate = 3.0

        def __new__(cls):
            if Base.only is None:
                Base.only = super().__new__(cls)
            return Base.only

        def loss(self, x):
            return super().rate * x[0] + self.rate * x[1] + self.level

    def f(x):
        Single().level = x[2] ** 2
        return Single().loss(x)

    check(f)


def test_a_memory_mapped_array_is_multiplied_by_a_list():
    check(lambda x, counts: x * counts, X.view(np.memmap), [0, 1, 2, 3], gradient=[0, 1, 2, 3])


def test_a_memory_mapped_array_takes_an_unbuffered_sum():
    def f(x):
        np.add.at(x, [0, 0], x[1:3])
        return x[0] * x[1]

    assert np.array_equal(grad(f)(np.arange(4.0).view(np.memmap)), [1, 4, 1, 0])
