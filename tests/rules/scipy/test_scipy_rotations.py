"""`Rotation`, against differences of SciPy's own results."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from support.oracle import check, differences

from s2sgrad import TransformError, grad, hessian, jacobian, jvp, value_and_grad

pytestmark = pytest.mark.sampled(one_in=2)

RNG = np.random.default_rng(0)
VECTOR, STACK = np.array([0.3, -1.1, 0.7]), RNG.normal(size=(4, 3))
FIXED, SEVERAL = Rotation.from_rotvec([0.2, 2.0, -1.0]), Rotation.from_rotvec(2 * STACK)


def conversions(v):
    r = Rotation.from_rotvec(3.0 * v)
    parts = r.as_quat(), r.as_quat(True, scalar_first=True), r.as_rotvec(degrees=True) / 50, r.as_mrp()
    return np.sum(np.sin(np.concatenate(parts, axis=-1))) + np.sum(r.as_matrix() ** 3) + np.sum(r.magnitude())


def compositions(v):
    r = Rotation.from_euler("xyz", v)
    return np.sum(np.sin((FIXED * r.inv() * SEVERAL).apply(v, inverse=True))) + np.sum((r**0.3).as_euler("ZYX"))


def nearest_rotation(v):
    return np.sum(Rotation.from_matrix(FIXED.as_matrix() + 0.1 * np.outer(v, VECTOR)).as_rotvec() ** 3)


def parts_of_a_stack(v):
    stack = Rotation.from_mrp(STACK * v)
    total = stack[1:].mean(v**2).as_quat()[0] + len(stack) * stack[2].magnitude() + stack[[0, 3]].as_mrp()[1, 0]
    for each in Rotation.concatenate([stack[0], FIXED]):
        total += each.apply(v)[1]
    return total


@pytest.mark.parametrize("f", [conversions, compositions, nearest_rotation, parts_of_a_stack])
def test_both_modes(f):
    check(f, VECTOR)
    assert_allclose(jvp(f)(VECTOR, tangents=STACK[0])[1], differences(f, VECTOR) @ STACK[0], rtol=1e-6)


@pytest.mark.parametrize("shape", [(1, 3), (2, 2, 3)])
def test_stacks(shape):
    check(conversions, np.resize(STACK, shape))


def test_second_order():
    right = differences(grad(nearest_rotation), VECTOR)
    assert_allclose(hessian(nearest_rotation)(VECTOR), right, rtol=1e-5, atol=1e-8)


def test_the_identity_is_a_smooth_point():
    assert_allclose(jacobian(lambda v: Rotation.from_rotvec(v).as_rotvec())(np.zeros(3)), np.eye(3), atol=1e-15)
    assert_allclose(hessian(lambda v: Rotation.from_rotvec(v).magnitude() ** 2)(np.zeros(3)), 2 * np.eye(3))


def test_every_sequence_of_euler_angles():
    def f(angles, seq):
        return np.sin((Rotation.from_euler(seq, angles) * FIXED).as_euler(seq)) * VECTOR

    derivative = value_and_grad(f)
    for a, b, c in itertools.product("xyz", repeat=3):
        for seq in (a + b + c, (a + b + c).upper()) if a != b != c else ():
            check(f, STACK[:2], seq, derivative=derivative)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_gimbal_lock_has_no_slopes():
    def f(v):
        return Rotation.from_rotvec(v).as_euler("zxz", suppress_warnings=True)

    assert np.isnan(grad(f)(np.array([0.0, 0.0, 0.5]))).all()


def test_an_attitude_is_integrated_in_a_loop(backend):
    def f(rates):
        attitude = Rotation.identity()
        for rate in rates:
            attitude *= Rotation.from_rotvec(0.1 * rate)
        return attitude.apply(VECTOR)

    check(f, STACK, backend=backend)


def test_constant_rotations_turn_a_source(backend):
    check(lambda v: SEVERAL.apply(v) * FIXED.inv().apply(v) + (FIXED ** v[0]).as_rotvec(), VECTOR, backend=backend)


def test_a_write_to_a_stack_is_refused():
    def f(v):
        stack = Rotation.from_rotvec(STACK * v)
        stack[0] = FIXED
        return stack.as_quat()

    with pytest.raises(TransformError):
        grad(f)(VECTOR)
