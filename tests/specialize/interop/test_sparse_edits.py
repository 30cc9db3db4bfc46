"""Sparse matrices that are filled or edited entry by entry, and the `np.matrix` that their sums give."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.sparse.linalg import spsolve
from support.oracle import check, differences
from support.rule_checker import define

from s2sgrad import TransformError, grad, hessian, jvp

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning", "ignore:the matrix subclass")

W, V = np.array([1.0, 0.0, 3.0, 4.5]), np.array([1.0, 10.0, 100.0])
DENSE = np.array([[4.0, 1.0, 0.0], [0.0, 3.0, 1.0], [2.0, 0.0, 5.0]])
NAMES = {"np": np, "sp": sp, "spsolve": spsolve, "V": V, "DENSE": DENSE, "H": sp.csc_matrix(DENSE)}
NAMES["ROW_SUMS"] = NAMES["H"].sum(1)
ASSEMBLY = "for i in range(2):; >A[i, i] += w[i] + 1; >A[i, i + 1] -= w[i]; >A[i + 1, i + 1] += w[i + 2]"

EDITS = {
    "lil": f"A = sp.lil_array((3, 3)); {ASSEMBLY}; return spsolve(A.tocsr(), V)",
    "dok": f"A = sp.dok_matrix((3, 3)); {ASSEMBLY}; A[2, 0] = 7; return A @ V + A.nnz",
    "csr": f"A = sp.csr_array(DENSE); {ASSEMBLY}; A[0, 2] = w[1]; return A @ V",
    "blocks": "A = sp.lil_matrix((3, 3)); for d in ([0, 1], [1, 2]):; >A[np.ix_(d, d)] += w.reshape(2, 2); "
    "return A[1:, :].toarray() * V",
    "a boundary row": "A = sp.diags(w[:3] + 1).tolil(); A[1, 2] = w[3]; A[0, :] = 0; A[0, 0] = 1; "
    "return spsolve(sp.csc_matrix(A), V)",
    "a boundary row in csr": "A = sp.csr_matrix(DENSE * w[2]); A[0, :] = 0; A[0, 0] = 1; A.eliminate_zeros(); "
    "return spsolve(A, V) + A.nnz",
    "diagonals": "A = sp.csr_array(DENSE); A.setdiag(w[:3]); B = sp.lil_array(DENSE * w[0]); B.setdiag(w[3], 1); "
    "return (A + B) @ V",
    "built in lil format": "A = sp.diags([1.0, -2.0], [-1, 0], shape=(3, 3), format='lil'); "
    "A[-1, -2:] = [w[1], -w[2]]; return (sp.identity(3) - w[0] * A) @ V",
    "aliases": "A = H.tolil(); B = A; C = A.copy(); A[0, 2] = w[0]; A += A * w[2]; C[1, 1] = w[3]; "
    "return B.T @ V + C.diagonal()",
    "a transpose shares data": "A = sp.csr_array(DENSE * w[0]); B = A.T; A[0, 1] = w[2]; A[0, 2] = w[3]; "
    "A[1, 1] = w[1] + 1; return A @ V + B @ V",
    "duplicates": "A = sp.csr_array((w * 1, [1, 1, 0, 2], [0, 3, 3, 4]), shape=(3, 3)); A[0, 1] *= 2; return A @ V",
    "zeros are eliminated": "A = sp.coo_array((w, ([0, 1, 1, 2], [0, 0, 1, 2]))); A.eliminate_zeros(); "
    "A.sum_duplicates(); return A.tocsr() @ V",
    "a product before an edit": "A = sp.csr_array(DENSE); y = A @ w[:3]; A[0, 0] = w[3]; return y * (A @ w[1:])",
    "constant row sums": "return np.asarray(H * w[:3, None] / ROW_SUMS + np.multiply(H.sum(axis=0), w[1:]))[:, 0]",
    "row sums": "s = (H * w[0] + H.T * w[2]).sum(1); return (H * (1 / np.sqrt(s)) - s / 2).A1 + s[1, 0] + s.max()",
    "a matrix is written": "M = (H * w[0]).todense(); a = np.asarray(M); M[:, 0] = w[1:, None]; M += 1; "
    "return a * V + np.asarray(M != 1).sum()",
    "todense": "D = (H * w[0]).todense(); return np.ravel((D * D + H)[:, 1]) + np.sum(D @ w[1:]) + D.mean(0).A1",
}


def program(text):
    body = "".join(f"    {line.replace('>', '    ')}\n" for line in text.split("; "))
    return define(f"def f(w):\n{body}", dict(NAMES))


@pytest.mark.parametrize("name", EDITS)
def test_gradient_and_tangent(name):
    f = program(EDITS[name])
    check(f, W)
    assert_allclose(np.sum(jvp(f)(W, tangents=W + 1)[1]), grad(f)(W) @ (W + 1), rtol=1e-9)


@pytest.mark.parametrize("name", ["lil", "a boundary row in csr"])
def test_on_numba(name):
    check(program(EDITS[name]), W, backend="numba")


def test_second_order():
    f = program("A = sp.lil_array((3, 3)); A[0, 1] = w[0] * w[2]; A[0, 1] += w[3]; return np.sum((A @ V) ** 2)")
    assert_allclose(hessian(f)(W)[0], differences(lambda w: grad(f)(w)[0], W), atol=1e-4)


def test_an_argument_that_is_changed_between_calls():
    def f(x, A):
        A[0, 0] += x
        return A.tocsr() @ V

    A, derivative = sp.lil_array(DENSE), grad(f)
    assert derivative(2.0, A) == 1
    A[0, 0], A[1, 0] = 9, 2
    assert derivative(2.0, A) == 1
    assert A[0, 0] == 11


@pytest.mark.parametrize(
    "text",
    [
        "A = sp.lil_array((3, 3)); A[0, 0] = w[0]; A[0, 0] = w[2]; return A",
        "A = sp.csr_array((w, [0, 1, 0, 2], [0, 2, 3, 4])); A.eliminate_zeros(); return w",
    ],
)
def test_refusals(text):
    with pytest.raises(TransformError):
        grad(program(text))(W.copy())
