"""Sparse matrices and splines share, store and sort their arrays as SciPy's own do.

Each program is run plainly and differentiated. Its value shows what was shared or stored, and differences judge its
gradient. The zeros in these matrices stay zero as the source moves, so the stored pattern does not jump.
"""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, interpolate, optimize
from scipy.sparse import linalg
from support.op_list import built_in_entries
from support.oracle import check, differences
from support.rule_checker import define

from s2sgrad import TransformError, grad, hessian, implicit, jvp, stop_gradient, value_and_grad, vjp
from s2sgrad.rules.families import parts_of_scipy
from s2sgrad.rules.scipy.sparse import SparseArray

pytestmark = [pytest.mark.sampled(one_in=3), pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")]

W, V = np.array([1.0, 2.5, 3.0, 4.5, 1.5]), np.array([1.0, 10.0, 100.0])
ROWS, COLUMNS = np.array([2, 0, 1, 0, 2]), np.array([1, 2, 1, 0, 2])
DENSE = np.array([[4.0, 1.0, 0.0], [0.0, 3.0, 1.0], [2.0, 0.0, 5.0]])


def weighed(array):
    """A sum that shows the order and the number of the elements."""
    return np.sum(np.ravel(array) * np.cos(np.arange(np.size(array)))) + np.size(array)


NAMES = {"np": np, "sp": sp, "linalg": linalg, "interpolate": interpolate, "stop_gradient": stop_gradient}
NAMES |= {"integrate": integrate, "optimize": optimize, "solved": implicit(lambda x, A, b: A @ x - b)(linalg.spsolve)}
NAMES |= {"ROWS": ROWS, "COLUMNS": COLUMNS, "DENSE": DENSE, "V": V, "W": W, "weighed": weighed}
EDITS = {"setdiag", "eliminate_zeros", "sum_duplicates", "sort_indices", "tolil", "todok"}  # tested on their own
MATRICES = {
    "unsorted coo": "sp.coo_array((data, (ROWS, COLUMNS)))",
    "unsorted csr": "sp.csr_array((data, np.array([2, 0, 1, 2, 1]), np.array([0, 2, 3, 5])))",
    "sorted csc": "sp.csc_matrix((data, np.array([0, 2, 1, 0, 2]), np.array([0, 2, 3, 5])))",
    "from dense": "sp.csr_array(data[:3] * DENSE)",
    "bands": "sp.dia_array((data[:3] * np.array([[1.0, 2, 3], [1, 1, 1]]), [-1, 0]), shape=(3, 3))",
}
SPARSE_RESULTS = {
    "constructors": [
        f"sp.{format}_{kind}(A)" for format in ("coo", "csr", "csc", "dia") for kind in ("array", "matrix")
    ],
    "formats": ["A", "A.tocsr()", "A.tocsc()", "A.tocoo()", "A.todia()", "A.asformat('csr')", "A.tocsr(copy=True)"],
    "moves": [
        "A.T",
        "A.transpose(copy=True)",
        "A.reshape(1, 9)",
        "A.reshape(3, 3)",
        "A.tocsr()[:, [2, 0]]",
        "A.copy()",
    ],
    "maps": ["-A", "2 * A", "A / 2", "abs(A)", "A.power(2)", "A.power(-1)", "A.astype(float)", "A.conj()", "A.real"],
    "sums": [
        "A + A.T",
        "A - A",
        "A @ A.T",
        "A.dot(A)",
        "A.multiply(DENSE)",
        "A.multiply(A.T)",
        "A.imag",
        "A.conjugate()",
    ],
    "blocks": ["sp.hstack([A, A])", "sp.vstack([A, A.T])", "sp.block_diag([A, A])", "sp.bmat([[A, None], [None, A]])"],
    "builders": ["sp.block_array([[A], [A]])", "sp.kron(A, A)", "sp.tril(A)", "sp.triu(A, 1)"],
    "bands": [
        "sp.diags([data[:3] * DENSE[0], data[:2]], [0, -1], format='csr')",
        "sp.diags_array([data[:3], data[:2]], offsets=[0, -1])",
        "sp.spdiags(data[:3], 0, 3, 3)",
    ],
}
READERS = ["A.sum()", "A.mean()", "A.trace()", "A.diagonal()", "A.toarray()", "A.todense()", "A.nonzero()"]
READERS += ["A.count_nonzero()", "abs(A)", "A.power(2)", "A.todia()", "A > 0", "A @ V", "A.tocoo().argmax()"]
READERS += ["linalg.spsolve(A, V)", "linalg.splu(A)", "linalg.factorized(A)", "linalg.norm(A)", "A.tocsr().argmin()"]
READERS += [f"linalg.{name}(A, V)" for name in ("cg", "gmres", "lgmres", "bicgstab", "minres", "lsqr")]
READERS += ["linalg.eigsh(A, 1)", "linalg.eigsh(A, 1, sigma=0)", "linalg.eigsh(A, 1, sigma=0.3)"]


def program(*lines, parameters="w"):
    return define(f"def f({parameters}):\n" + "".join(f"    {line}\n" for line in lines), NAMES)


def on_matrix(matrix, *lines):
    return program("data = w * 1.0", f"A = {MATRICES[matrix]}", *lines)


def in_turn(expressions, count):
    """Each expression with `count` of the matrices, so that neighbours in the list cover them all."""
    names = list(MATRICES)
    return [(text, names[(count * n + k) % len(names)]) for n, text in enumerate(expressions) for k in range(count)]


RESULTS = [expression for expressions in SPARSE_RESULTS.values() for expression in expressions]


@pytest.mark.sampled(one_in=30)
@pytest.mark.parametrize(("expression", "matrix"), in_turn(RESULTS, 2))
def test_a_result_is_stored_and_shared_as_scipys_is(expression, matrix):
    """Bands hold numbers beyond the edge too, and a result that has others there may refuse to show them."""
    stored = "stored = weighed(B.data) + B.nnz + weighed(B.tocoo().col) + len(B.format)"
    later = ["data *= w", "return stored + weighed(B.toarray()) + weighed(A @ V)"]
    try:
        check(on_matrix(matrix, f"B = {expression}", stored, *later), W)
    except TransformError as error:
        assert matrix == "bands" and "beyond its edge" in str(error)


@pytest.mark.sampled(one_in=20)
@pytest.mark.parametrize(("call", "matrix"), [(call, matrix) for call in READERS for matrix in list(MATRICES)[:2]])
def test_a_matrix_is_sorted_when_scipy_sorts_it(call, matrix):
    after = "weighed(A.data) + weighed(data) + weighed(A.tocoo().row) + weighed(A @ V)"
    check(on_matrix(matrix, "before = weighed(A @ w[:3]) + weighed(A.data**2)", call, f"return before + {after}"), W)


@pytest.mark.sampled(one_in=6)
@pytest.mark.parametrize("matrix", ["unsorted coo", "unsorted csr"])
@pytest.mark.parametrize(
    "call", [*READERS, "A.max()", "np.argmax(A)", "A.sum_duplicates()", "linalg.spsolve(A, w[:3])"]
)
def test_a_constant_matrix_may_be_sorted_after_it_is_used(call, matrix):
    before = "before = weighed(A @ w[:3]) + weighed(A.data * w) + weighed(data * w**2)"
    check(program("data = W * 1.0", f"A = {MATRICES[matrix]}", before, call, "return before + weighed(A.data * w)"), W)


SPLINES = {
    "BSpline": "interpolate.BSpline(knots, data[:3], 1)",
    "PPoly": "interpolate.PPoly(data[None, :4], knots)",
    "make_interp_spline": "interpolate.make_interp_spline(knots, data)",
    "make_interp_spline, linear": "interpolate.make_interp_spline(knots, data, 1)",
    "make_interp_spline, steps": "interpolate.make_interp_spline(knots, data, 0)",
    "CubicSpline": "interpolate.CubicSpline(knots, data)",
    "CubicHermiteSpline": "interpolate.CubicHermiteSpline(knots, data, data)",
    "PchipInterpolator": "interpolate.PchipInterpolator(knots, data)",
    "interp1d": "interpolate.interp1d(knots, data, fill_value='extrapolate')",
    "PPoly.derivative": "interpolate.PPoly(np.stack([data[:4], data[1:]]), knots).antiderivative().derivative()",
}


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("spline", SPLINES)
@pytest.mark.parametrize("start", ["w * 1.0", "W * 1.0"])
def test_a_spline_sees_a_later_write_if_scipys_does(spline, start):
    made = [f"knots, data = np.arange(5.0), {start}", f"curve = {SPLINES[spline]}", "before = curve(w[:2] - 0.3)"]
    later = ["data *= w", "knots += 0.05 * w", "return weighed(before) + weighed(curve(np.array([1.3, 2.6])))"]
    check(program(*made, *later), W)


def test_every_entry_and_method_is_among_these_programs():
    text = " ".join([*RESULTS, *READERS, *MATRICES.values(), *SPLINES.values()])
    ours = {"scipy.sparse", "scipy.sparse.linalg", "scipy.interpolate"}
    ops = [entry.op for entry in built_in_entries() if 0 < len(ours & set(parts_of_scipy(entry.op))) < 3]
    storing_nothing = {"issparse", "isspmatrix", "RegularGridInterpolator", "interpn"}
    names = {op.__name__ for op in ops} - storing_nothing
    names = {name for name in names if not name.startswith(("lil", "dok"))}
    methods = {name for cls in SparseArray.__mro__[:2] for name, each in vars(cls).items() if callable(each)}
    names |= {name for name in methods if not name.startswith("_")} - {"getnnz"} - EDITS
    assert len(names) > 40
    assert [name for name in sorted(names) if f".{name}(" not in text] == []


TRIPLETS = "A = sp.coo_array((w * 1.0, (ROWS, COLUMNS)))"
LATER_DATA = ["data = np.ones(5)", f"A = {MATRICES['sorted csc']}"]
PROGRAMS = {
    "index arrays are refilled": [
        "rows, columns, total = np.arange(5), np.arange(5), 0.0",
        "for shift in range(3):",
        "    columns[:] = (rows + shift) % 5",
        "    total += np.sum(sp.coo_array((W, (rows, columns)), shape=(5, 5)) @ w)",
        "    total += weighed(sp.coo_array((w, (rows, columns)), shape=(5, 5)) @ w)",
        "return total",
    ],
    "a matrix sees its indices change": [
        "columns, total = COLUMNS.copy(), 0.0",
        "A = sp.coo_array((w, (ROWS, columns)), shape=(3, 3))",
        "for shift in range(2):",
        "    total += weighed(A @ w[:3]) + weighed(w[A.col])",
        "    columns[:] = (columns + 1) % 3",
        "return total",
    ],
    "argmax": [TRIPLETS, "place = A.argmax()", "return np.sum(A @ V) * (place + 1)"],
    "np.argmax": [TRIPLETS, "place = np.argmax(A)", "return np.sum(A @ V) * (place + 1) + weighed(A.data)"],
    "a transpose keeps the order": [TRIPLETS, "return weighed(A.T.data)"],
    "zeros are not stored": ["A = sp.csr_array(w[0] * DENSE)", "return np.mean(A.data) / A.nnz"],
    "nor behind a cut": ["A = sp.csr_array(w[0] * DENSE)", "return w[1] * weighed(stop_gradient(A * 0.0 + A).indices)"],
    "a stopped matrix is sorted": [
        "data = w * 1.0",
        "A = sp.coo_array((data, (ROWS, COLUMNS)))",
        "return weighed(A @ V) + 0 * stop_gradient(A).max()",
    ],
    "a source is written to the data": [*LATER_DATA, "data[:] = w", "return np.sum(A @ V)"],
    "a source is written through `.data`": ["A = sp.csr_array(DENSE)", "A.data[:5] = w", "return weighed(A @ V)"],
    "a write to a transpose": [TRIPLETS, "A.T.data[0] *= w[1]", "return weighed(A @ V)"],
    "a write to an unsorted product": [
        "A = sp.csr_array((w, (ROWS, COLUMNS)))",
        "B = A @ A.T",
        "B.data[:3] *= w[:3]",
        "return weighed(B @ V) + weighed(B.indices)",
    ],
    "both axes": [TRIPLETS, "return A.sum(axis=(0, 1)) + A.tocsr().mean((1, 0)) + weighed(A.sum((1,)))"],
    "an absent entry meets infinity": [
        "A, far = sp.csr_array(w[0] * DENSE), np.where(DENSE == 0, np.inf, DENSE)",
        "return w[1] * stop_gradient(A.multiply(far).sum() / w[0] + (A @ far[0])[0] / w[0])",
    ],
    "a root of what is stored": ["return sp.csr_array(w[:3] * DENSE).power(0.5).sum()"],
    "bspline": [
        "c = np.zeros(4)",
        "curve = interpolate.BSpline(np.array([0.0, 0.0, 0.0, 1.0, 2.0, 2.0, 2.0]), c, 2)",
        "c[:] = w[:4]",
        "return np.sum(curve(np.array([0.3, 0.9, 1.7])))",
    ],
    "a write to the data of interp1d": [
        "curve = interpolate.interp1d(np.arange(5), w, fill_value='extrapolate')",
        "curve.y[1] *= w[0]",
        "return curve(1.4)",
    ],
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_programs_that_show_the_storage(name):
    check(program(*PROGRAMS[name]), W)


def test_a_constant_argument_that_scipy_sorts_after_the_product(backend):
    def f(x, A):
        y = A @ x
        return np.sum(y) / A.max()

    check(f, V, sp.coo_array((W, (ROWS, COLUMNS))), backend=backend)


def test_an_entry_that_scipy_drops_keeps_its_gradient():
    def f(dense):
        A = sp.csr_array(dense)
        return np.sum(A @ V) + A.nnz

    value, gradient = value_and_grad(f)(DENSE)
    assert value == f(DENSE)
    assert_array_equal(gradient, np.tile(V, (3, 1)))


@pytest.mark.parametrize(
    "name", ["zeros are not stored", "a write to an unsorted product", "a matrix sees its indices change"]
)
def test_storage_in_forward_mode_and_at_second_order(name):
    *lines, last = PROGRAMS[name]
    f = program(*lines, f"return ({last.removeprefix('return ')}) ** 2")
    assert_allclose(jvp(f)(W, tangents=np.cos(W))[1], differences(f, W) @ np.cos(W), rtol=1e-6)
    assert_allclose(hessian(f)(W), differences(grad(f), W), rtol=1e-5, atol=1e-4)


def test_a_gradient_shares_no_indices_with_its_source():
    source = sp.csr_array((W.copy(), np.array([2, 0, 1, 2, 1]), np.array([0, 2, 3, 5])))
    dense = source.toarray()
    grad(lambda A: V @ A @ V)(source).sort_indices()
    assert_array_equal(source.toarray(), dense)


def test_a_pullback_keeps_the_pattern_of_a_constant():
    matrix = sp.csr_array(DENSE)
    _, pullback = vjp(lambda x, A: A @ x)(V, matrix)
    matrix.indices[:] = 0
    assert_allclose(pullback(V), V @ DENSE)


@pytest.mark.parametrize(
    "lines",
    [
        ["A = sp.csr_array(w[0] * DENSE)", "A.data[3] = w[1]"],
        ["A = sp.diags_array(w[:3])", "A.diagonal()[0] = w[1]"],
        ["A = sp.coo_array((w, (ROWS, ROWS)))", "w = sp.hstack([A, A]).data"],
    ],
)
def test_what_cannot_be_shown_as_scipy_has_it_is_refused_at_its_line(lines):
    with pytest.raises(TransformError) as raised:
        grad(program(*lines, "return weighed(A @ V) + w[0]"))(W)
    assert raised.value.line == 3


@pytest.mark.sampled(one_in=4)
@pytest.mark.parametrize("kind", ["linear", "nearest", "nearest-up", "previous", "next", "zero", "slinear", "cubic"])
@pytest.mark.parametrize("fill", ["'extrapolate'", "(w[0], 2 * w[1])"])
@pytest.mark.parametrize("knots", ["np.array([4, 0, 200, 2, 7], np.uint8)", "[0.0, 2.0, 2.0, 7.0, 7.0]"])
def test_interp1d_on_its_knots_and_beyond(kind, fill, knots):
    if "2.0" in knots and kind in ("zero", "slinear", "cubic"):  # these need distinct knots
        knots = "[7.0, 2.0, 3.0, 0.0, 5.0]"
    curve = f"interpolate.interp1d({knots}, w, '{kind}', bounds_error=False, fill_value={fill})"
    f = program(
        f"values = {curve}(np.array([-1, 0, 1, 2, 3, 7, 201]))", "return np.where(np.isfinite(values), values, 0.0)"
    )
    with np.errstate(all="ignore"):
        check(f, W, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("curve", "gradient"),
    [
        ("interp1d([0.0, 1.0, 1.0, 2.0], w, fill_value='extrapolate')(1.0)", [0, 1, 0, 0]),
        ("interp1d([0.0, 1.0, 2.0, 2.0], w)(2.0)", [0, 0, 0, 1]),
        ("interp1d(np.arange(4.0), w, 'previous', fill_value='extrapolate')(5.0)", [0, 0, 0, 1]),
        ("interp1d(np.arange(4.0), w, 'next', fill_value='extrapolate')(-1.0)", [1, 0, 0, 0]),
        ("BSpline([0, 0, 1, 2, 2, 2], w, 1)(np.array([1, 2]))", None),
    ],
)
def test_a_point_on_a_repeated_knot_or_beyond_the_last_step(curve, gradient):
    check(program(f"return interpolate.{curve}"), W[:4], gradient=gradient)


@pytest.mark.sampled(one_in=10)
@pytest.mark.parametrize(
    "call",
    [
        "linalg.eigsh(A, 1, sigma=0)[0]",
        "linalg.eigsh(np.diag(V), 1, A)[0]",
        "optimize.lsq_linear(A, V, lsmr_tol=1e-14, tol=1e-14).x",
        "optimize.minimize(optimize.rosen, V, method='trust-constr', constraints=optimize.LinearConstraint(A, V, V)).x",
    ],
)
@pytest.mark.filterwarnings("ignore:delta_grad")
def test_a_solver_may_sort_the_matrix_that_it_is_differentiated_in(call):
    symmetric = "sp.csr_array((w[[4, 3, 2, 0, 4]] * [0.1, 1, 1, 1, 0.1], [2, 0, 1, 2, 0], [0, 2, 3, 5]))"
    lines = f"A = {symmetric}", "before = weighed(A @ w[:3])", f"return before + weighed({call}) + weighed(A @ V)"
    assert_allclose(grad(program(*lines))(W), differences(program(*lines), W, step=1e-4), rtol=1e-4)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("matrix", ["unsorted coo", "unsorted csr"])
@pytest.mark.parametrize(
    "call",
    [
        "optimize.brentq(lambda x: linalg.spsolve(A, V)[0] + A.power(2).sum() - x, -999, 999)",
        "optimize.root(lambda x, A: abs(A) @ x - V, V, (A,), 'lm').x",
        "integrate.solve_ivp(lambda t, y: -linalg.spsolve(A, y), (0, 1), V, rtol=1e-10).y[:, -1]",
        "solved(A, V)",
    ],
)
def test_the_callback_of_a_solver_may_sort_a_matrix(call, matrix):
    function = on_matrix(matrix, "before = weighed(A @ w[:3])", f"return before + weighed({call}) + weighed(A @ V)")
    assert_allclose(grad(function)(W), differences(function, W, step=1e-4), rtol=1e-5)


def test_a_constant_matrix_that_a_callback_sorts_keeps_its_entries():
    matrix, calls = sp.csr_array((W.copy(), [2, 0, 1, 2, 1], [0, 2, 3, 5])), []
    dense = matrix.toarray()

    def residual(x, load):
        calls.append(None)
        return linalg.spsolve(matrix, load * V)[0] - x

    slope = grad(lambda load: optimize.brentq(residual, -999, 999, (load,)))(2.0)
    assert_allclose(slope, np.linalg.solve(dense, V)[0])
    assert_array_equal(matrix.toarray(), dense)
