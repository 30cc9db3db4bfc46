"""Tables on a grid, and images that are read between their pixels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, ndimage
from scipy.sparse.linalg import spsolve
from support.oracle import check, differences

from s2sgrad import TransformError, grad, hessian, jvp, value_and_grad

pytestmark = pytest.mark.sampled(one_in=2)

RNG = np.random.default_rng(0)
U, V, VALUES = np.array([0.0, 0.3, 0.7, 1.0, 1.4]), np.array([2.0, 1.1, 0.5, 0.0]), RNG.normal(size=(5, 4))
POINTS, P = np.array([[0.4, 1.2], [1.2, 0.2], [0.1, 0.7]]), np.array([0.4, 0.7])
MODES = ["constant", "grid-constant", "nearest", "mirror", "reflect", "wrap", "grid-wrap"]


def check_every_way(f):
    check(f, P)
    assert_allclose(jvp(f)(P, tangents=P)[1], differences(f, P) @ P, rtol=1e-6)
    assert_allclose(hessian(f)(P), differences(grad(f), P), rtol=1e-5, atol=1e-7)


def test_a_constant_table(backend):
    def f(points, table):
        return table(points)

    derivative = value_and_grad(f, backend=backend)
    for method, fill in [("linear", None), ("linear", 2.0), ("cubic", 0.0), ("slinear", None)]:
        table = interpolate.RegularGridInterpolator((U, V), VALUES, method, False, fill)
        check(f, POINTS * 1.3, fresh=lambda table=table: (table,), derivative=derivative)


def test_a_linear_table_moves_with_its_grid_values_and_fill():
    def f(p):
        grid = U * (1.0 + p[0]), V + 0.1 * p[1]
        table = interpolate.RegularGridInterpolator(grid, np.sin(VALUES * p[1]), bounds_error=False, fill_value=p[0])
        return np.sum(table((np.array([[0.5], [9.0]]), p)) ** 2) + table(p, "nearest")[0] + table.values[0, 0]

    check_every_way(f)


def test_a_cubic_table_moves_with_its_grid_and_values():
    def f(p):
        grid = U + p[0] * U**2, V
        return interpolate.RegularGridInterpolator(grid, np.sin(VALUES * p[1]), "cubic", solver=spsolve)(POINTS * p)

    check(f, P)


def test_interpn_with_several_values_at_each_node(backend):
    values = RNG.normal(size=(5, 1, 2))
    check(lambda y: interpolate.interpn((U, [1.0]), y, [[0.5, 1.0], [1.4, 1.0]]) ** 2, values, backend=backend)


def test_a_table_sees_a_later_write_to_its_values():
    def f(p):
        values = VALUES.copy()
        table = interpolate.RegularGridInterpolator((U, V), values)
        values[1:3, 1] = p
        return table(POINTS)

    def of_sources(p):
        values = VALUES * p[0]
        table = interpolate.RegularGridInterpolator((U, V), values)
        values[1:3, 1] = p
        return table(POINTS)

    check(of_sources, P)
    check(f, P)


def test_a_point_out_of_bounds_raises_as_in_scipy():
    with pytest.raises(ValueError, match="out of bounds"):
        grad(lambda p: interpolate.interpn((U, V), VALUES, p))(P + 5.0)


def test_pchip_is_refused():
    with pytest.raises(TransformError, match="pchip"):
        grad(lambda p: interpolate.interpn((U, V), VALUES, p, "pchip"))(P)


def test_resampling_in_every_order_and_mode():
    def f(image, points, cval, order, mode, prefilter):
        return np.sin(ndimage.map_coordinates(image, points, None, order, mode, cval, prefilter))

    derivative, rng = grad(f, wrt=(0, 1, 2)), np.random.default_rng(1)
    for shape in [(4, 3), (60, 2)]:
        given = rng.normal(size=shape), rng.uniform(-1.5, 2.5, (2, 40)) * np.array(shape)[:, None], 0.7
        given[1][:, :10] = rng.uniform(0, 1, (2, 10))
        for options in [(order, mode, filtered) for order in range(6) for mode in MODES for filtered in (True, False)]:
            for n, slopes in enumerate(derivative(*given, *options)):
                move = rng.normal(size=np.shape(given[n]))
                ends = [f(*given[:n], given[n] + step * move, *given[n + 1 :], *options) for step in (1e-7, -1e-7)]
                right = np.sum(ends[0] - ends[1]) / 2e-7
                assert_allclose(np.sum(slopes * move), right, rtol=1e-5, atol=1e-5, err_msg=f"{shape, n, options}")


def test_a_warp_in_both_modes_and_at_second_order():
    def f(p):
        return np.sum(ndimage.map_coordinates(np.sin(VALUES * p[0]), POINTS.T + p[:, None], mode="nearest") ** 2)

    check_every_way(f)


def test_the_last_pixel_has_the_slope_from_inside(backend):
    def f(x):
        return np.nansum(ndimage.map_coordinates(np.array([1.0, 2.0, 5.0]), [x], order=1, cval=np.nan))

    check(f, np.array([0.0, 2.0, 2.5]), backend=backend, gradient=[1.0, 3.0, 0.0])


def test_an_image_in_single_precision_stays_single():
    value, gradient = value_and_grad(ndimage.map_coordinates)(VALUES.astype(np.float32), POINTS.T)
    assert value.dtype == gradient.dtype == np.float32
    assert_allclose(gradient, grad(ndimage.map_coordinates)(VALUES, POINTS.T), atol=1e-6)


def test_an_image_of_integers_needs_an_output_of_floats():
    image = np.arange(20).reshape(5, 4) ** 2
    check(lambda x: ndimage.map_coordinates(image, x, float), POINTS.T)
    with pytest.raises(TransformError, match="integers"):
        grad(lambda x: ndimage.map_coordinates(image, x))(POINTS.T)
