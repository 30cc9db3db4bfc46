"""Complex numbers, transforms, factorisations and special functions inside compiled loops."""

import cmath

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats
from support.kernels import X, check, differences, native

import s2sgrad

COUPLING = np.array([[1.0, 0.5j], [-0.5j, -1.0]])


def reflection(x):
    r = 0.2 + 0j
    for each in x:
        turned = r * cmath.exp(2j * each)
        r = (0.3 + turned) / (1 + 0.3 * turned)
    return abs(r)


def real_adjoint_of_a_complex_element(x):
    wave = x * 0.5j
    for _ in range(9):
        wave[1] -= np.exp(1j * -x[0])
    return wave[1].imag


def real_at_first(x):
    z = x[0]
    for each in x:
        z = z * each + (0.5j if each > 0.5 else 0.1)
    return abs(z)


def split_step(x):
    psi = np.exp(-(x**2)) + 0j
    for _ in range(9):
        psi = np.fft.ifft(np.exp(-0.1j * np.arange(len(x))) * np.fft.fft(psi * np.exp(-0.1j * x * np.abs(psi) ** 2)))
    return abs(psi[0]) ** 2


def pulses(x):
    gate = np.eye(2, dtype=complex)
    for each in x:
        gate = linalg.expm(-0.3j * each * COUPLING + 0.1j * COUPLING.real) @ gate
    return abs(gate[0, 1]) ** 2


def levels(x):
    total = 0.0
    for each in x:
        matrix = np.array([[each, x[0]], [x[0], 5.0]])
        total += np.linalg.eigvalsh(matrix)[0] + np.linalg.det(matrix) + np.linalg.slogdet(matrix)[1]
    return total


def densities(x):
    total = 0.0
    for each in x:
        total += special.gammaln(3 + each) + special.exprel(each * x[0]) + stats.norm.logpdf(each, x[1], 2 + x[2])
    return total


def masked(x):
    total = 0.0
    for limit in range(9):
        total += x[x < 0.3 * limit].mean() ** 2 + np.sum(x[x > 0.3 * limit - 0.05]) * x[0]
    return total


@pytest.mark.filterwarnings("error::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize(
    "f", [reflection, real_at_first, real_adjoint_of_a_complex_element, split_step, pulses, levels, densities, masked]
)
def test_it_compiles_whole(f, watch):
    check(native(f), X + 0.01)
    watch.assert_all_native()


def test_the_real_arm_of_a_complex_choice_gets_a_real_adjoint():
    def f(x):
        z = 0.5j if x[1] > 0.0 else np.dot(x[1:3], x[1:3])
        wave = np.fft.fft(x)
        wave *= z
        return z + 0.1j

    assert_allclose(s2sgrad.vjp(f, backend="numba")(X)[1](1.0), differences(lambda x: f(x).real, X), atol=1e-7)


def test_a_mask_of_another_length_raises_as_in_numpy():
    def f(x, mask):
        total = 0.0
        for _ in range(9):
            total += x[mask].sum()
        return total

    with pytest.raises(IndexError, match="boolean index did not match"):
        native(f)(X, np.ones(4, bool))


@pytest.mark.parametrize("order", "CF")
def test_a_stack_times_a_matrix(order):
    def f(w, stack):
        return np.sum(np.sin(stack @ w))

    rng = np.random.default_rng(0)
    check(native(f), rng.normal(size=(3, 2)), np.asarray(rng.normal(size=(4, 5, 3)), order=order))


@pytest.mark.parametrize("upper", [False, True])
def test_the_adjoint_of_a_large_cholesky_factor(upper):
    def f(a):
        return np.sum(np.linalg.cholesky(a, upper=upper) ** 3)

    rng = np.random.default_rng(0)
    a, step = 150 * np.eye(150) + rng.random((150, 150)), rng.normal(size=(150, 150))
    assert np.vdot(s2sgrad.grad(f)(a), step) == pytest.approx(
        (f(a + 1e-4 * step) - f(a - 1e-4 * step)) / 2e-4, rel=1e-6
    )


@pytest.mark.parametrize("bins", [4, [-1.2, -1.1, 0.3, 0.8, 1.5]])
def test_a_weighted_histogram_places_values_on_its_edges_as_numpy_does(bins):
    def f(weights):
        return np.histogram(X, bins, weights=weights)[0] @ np.arange(1.0, 5.0)

    value, gradient = s2sgrad.value_and_grad(f)(X**2)
    assert value == pytest.approx(f(X**2))
    assert_allclose(gradient, differences(f, X**2), atol=1e-7)
