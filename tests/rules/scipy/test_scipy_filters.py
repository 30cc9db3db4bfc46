"""Convolutions and filters of data with gaps, integers or a wide range."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, signal
from support.oracle import check, differences

from s2sgrad import jacobian, jvp, value_and_grad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
W = np.array([1.0, 2.0, 3.0, 4.0])
SQUARES = np.linspace(-12, 12, 64) ** 2
SPOT, BOX = np.exp(-0.5 * np.add.outer(SQUARES, SQUARES)), np.ones((9, 9)) / 81
IMAGE = np.random.default_rng(0).normal(size=(6, 5))
GAPPED = np.where(np.arange(30).reshape(6, 5) == 13, np.nan, IMAGE)


@pytest.mark.sampled(one_in=2)
def test_a_direct_convolution_has_a_direct_adjoint(backend):
    def function(s):
        return np.sum(np.log(signal.convolve2d(s * SPOT, BOX, "same")))

    check(function, 1.0, gradient=64.0 * 64.0, backend=backend)


@pytest.mark.parametrize("op", [signal.convolve, signal.correlate])
@pytest.mark.parametrize("mode", ["full", "valid"])
def test_the_direct_method_holds_for_both_operands(op, mode):
    def function(s):
        return np.mean(np.log(op(s[0] * SPOT, s[1] * BOX, mode, "direct")))

    check(function, np.array([1.0, 2.0]), gradient=[1.0, 0.5])


@pytest.mark.parametrize("cval", [np.nan, np.inf, 1e30])
def test_what_lies_beyond_the_edge_spoils_only_the_edge(cval):
    def function(a):
        smooth = ndimage.convolve1d(a, [0.1, 0.2, 0.7], mode="constant", cval=cval)
        return np.sum(np.where(smooth < 100, smooth, 0.0))

    check(function, W, gradient=[0.7, 0.9, 0.3, 0.1])


@pytest.mark.sampled(one_in=2)
def test_nan_beyond_the_edge(backend):
    def function(a):
        return np.nansum(ndimage.convolve1d(a, [1.0, 2.0, 1.0], mode="constant", cval=np.nan))

    check(function, W, gradient=[1.0, 3.0, 3.0, 1.0], backend=backend)


GAPS = {
    "sigma": lambda p: ndimage.gaussian_filter(p[1] * IMAGE, 0.3 * p[0], mode="constant", cval=np.nan),
    "weights": lambda p: ndimage.correlate(GAPPED, np.outer(p, p), mode="constant", cval=np.nan),
    "zero weight": lambda p: ndimage.convolve(GAPPED + p[0], [[1.0, 0.0, 2.0]]),
    "running sum": lambda p: ndimage.uniform_filter(GAPPED + p[0], 2),
    "sobel": lambda p: ndimage.sobel(GAPPED + p[0] * IMAGE, mode="constant", cval=np.nan),
    "fill": lambda p: signal.convolve2d(p[0] * IMAGE, np.outer(p, p), "same", fillvalue=np.nan),
    "convolve": lambda p: signal.convolve(GAPPED.ravel(), p, "same"),
    "correlate": lambda p: signal.correlate2d(GAPPED, np.outer(p, p), "valid"),
    "recursive": lambda p: signal.lfilter(p, [1.0, 0.2 * p[0]], GAPPED.ravel()),
}


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("name", GAPS)
def test_outputs_that_saw_a_gap_add_nothing_if_they_are_left_out(name):
    filtered = GAPS[name]

    def function(p):
        return np.nansum(filtered(p))

    p = np.array([1.1, 0.6])
    check(function, p)
    assert_allclose(jvp(function)(p, tangents=np.ones(2))[1], np.sum(differences(function, p)), rtol=1e-6)


@pytest.mark.parametrize("size", [1e-30, 1.0])
def test_tangents_of_a_kernel_may_be_of_any_size(size):
    def function(k):
        return ndimage.correlate1d(IMAGE, k) + ndimage.correlate(IMAGE, np.outer(k, [1.0, 2.0]))

    assert_allclose(jvp(function)(W[:3], tangents=size * W[1:])[1], size * function(W[1:]), atol=1e-14 * size)


def test_weights_that_scipy_takes_for_zero_or_for_equal():
    def function(image):
        return 1e20 * ndimage.correlate1d(image, 1e-20 * W[:3]) + 1e20 * ndimage.correlate(image, 1e-20 * BOX)

    check(function, IMAGE)


COUNTS = np.array([200, 100, 250, 10, 0, 255], np.uint8)
OF_COUNTS = {
    "lfilter": lambda p: signal.lfilter(p, [1, 0.1 * p[0]], COUNTS),
    "integer taps": lambda p: signal.lfilter(COUNTS[:2], COUNTS[2:4], p, zi=COUNTS[:1])[0],
    "filtfilt": lambda p: signal.filtfilt(p, [1.0, 0.2], COUNTS, padlen=3),
    "sosfilt": lambda p: signal.sosfilt([[p[0], p[1], 1, 1, 0.1, 0.2]], COUNTS),
    "correlate": lambda p: signal.correlate(COUNTS, p, "same"),
    "fftconvolve": lambda p: signal.fftconvolve(p, COUNTS > 50, "valid"),
    "fill": lambda p: signal.convolve2d(COUNTS.reshape(2, 3), np.outer(p, p), fillvalue=-3),
    "stencil": lambda p: ndimage.convolve1d(p, COUNTS[:3], mode="constant", cval=2),
}


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("name", OF_COUNTS)
def test_integer_data(name):
    function, p = OF_COUNTS[name], np.array([1.1, 0.6])
    assert_allclose(value_and_grad(function)(p)[0], function(p), rtol=1e-6)
    for mode in ("forward", "reverse"):
        assert_allclose(jacobian(function, mode=mode)(p), differences(function, p, step=1e-3), rtol=1e-3, atol=1e-3)
