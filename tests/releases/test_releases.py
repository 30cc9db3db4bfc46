"""Programs that follow the manual of a release still run, and what users stored with it still opens.

Each folder here was written by `store.py` under the release that it is named after.
"""

import pickle
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import stored_model as model
from support.pages import agree, outputs_of
from support.stored_model import X

import s2sgrad

RELEASES = [manual.parent for manual in sorted(Path(__file__).parent.glob("*/manual"))]
PAGES = [page for release in RELEASES for page in sorted(release.glob("manual/*.md"))]
SLOPES, CURVATURES = 6 * X**2, 12 * X
every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def load(path):
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parents[1].name}/{page.name}")
def test_the_samples_of_its_manual_run_unchanged(page, tmp_path):
    """Generated text may change from release to release. It must still be Python."""
    for language, said, printed in outputs_of(page, tmp_path):
        if language == "python":
            assert "def " in printed
            compile(printed, page.name, "exec")
        else:
            assert agree(said, printed), printed


@every_release
def test_derivatives_open(release):
    stored = load(release / "by_name.pickle")
    assert_allclose(stored["grad"](X), SLOPES)
    assert_allclose(stored["numba"](X), SLOPES)
    assert_allclose(stored["value_and_grad"](X)[0], np.sum(2 * X**3))
    assert_allclose(stored["vjp"](X)[1](2.0), 2 * SLOPES)
    assert_allclose(stored["jvp"](X, tangents=np.ones(3))[1], SLOPES.sum())
    assert_allclose(stored["jacobian"](X), SLOPES)
    assert_allclose(stored["hessian"](X), np.diag(CURVATURES))
    assert_allclose(stored["hvp"](X, X), CURVATURES * X)
    assert_allclose(stored["second"](X), CURVATURES)
    assert stored["decorated"] is model.decorated
    gradient, aux = stored["options"](X, 1.0)
    assert_allclose(gradient["x"], 2 * X)
    assert (gradient["unused"], aux) == (0.0, "aux")
    assert stored["zero"] is s2sgrad.UnconnectedGradients.ZERO


@every_release
def test_modules_and_variables_open(release):
    stored = load(release / "by_name.pickle")
    line = stored["line"]
    assert (line.name, line.slope.name, len(line.variables)) == ("line", "slope", 2)
    assert [each is line.slope for each in line.trainable_variables] == [True]
    assert line.offsets[0].dtype == np.float32
    assert_allclose(line(X), X @ X + 0.25)
    assert_allclose(stored["function"](line, 2 * X), 2 * X)


@every_release
def test_the_functions_of_a_script_open(release):
    path = release / f"by_value.{sys.implementation.cache_tag}.pickle"
    if not path.exists():
        pytest.skip("they are stored as bytecode, which only the same version of Python reads")
    stored = load(path)
    assert_allclose(stored["script"](X), CURVATURES * X)
    assert_allclose(stored["taped"](X), 2 * X)
    assert_allclose(stored["names"](X), X)


@every_release
def test_an_export_runs_and_can_be_replaced(release, tmp_path):
    path = Path(shutil.copy(release / "export.txt", tmp_path / "gradient.py"))
    assert_allclose(runpy.run_path(str(path))["grad_cubes"](X), SLOPES)
    s2sgrad.value_and_grad(model.cubes).export(path, example_args=(X,))
    assert_allclose(runpy.run_path(str(path))["value_and_grad_cubes"](X)[1], SLOPES)
