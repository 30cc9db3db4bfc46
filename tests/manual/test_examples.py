"""The examples run from any directory, and give the known answers."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_nile_agrees_with_a_derivative_free_fit(tmp_path):
    output = subprocess.check_output([sys.executable, EXAMPLES / "nile.py"], cwd=tmp_path, text=True, timeout=300)
    assert output.splitlines()[:2] == ["observation variance: 15098.5", "level variance: 1469.2"]


def test_wave_inversion_recovers_most_of_the_map_and_plots_it(tmp_path):
    command = [
        sys.executable,
        "-W",
        "error::UserWarning",
        EXAMPLES / "wave_inversion.py",
        "--size=20",
        "--iterations=25",
    ]
    output = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=300)
    assert int(re.search(r"(\d+)% of the first guess", output)[1]) < 40
    assert (tmp_path / "wave_inversion.png").read_bytes().startswith(b"\x89PNG")


def test_digits_are_learnt_and_the_frozen_layer_gets_none(tmp_path):
    output = subprocess.check_output([sys.executable, EXAMPLES / "digits.py"], cwd=tmp_path, text=True, timeout=300)
    assert float(re.search(r"held-out images: ([\d.]+)%", output)[1]) >= 95
    assert "model.hidden.weights: None" in output
    assert (tmp_path / "digits_loss.png").read_bytes().startswith(b"\x89PNG")


def test_every_example_is_run_by_some_test():
    tests = "".join(path.read_text() for path in Path(__file__).parents[1].rglob("test_*.py"))
    assert [path.name for path in EXAMPLES.glob("*.py") if path.name not in tests] == []


def test_robertson_matches_a_solve_with_no_jacobian(tmp_path):
    def rates(t, y):
        first, second, third = 0.04 * y[0], 3e7 * y[1] ** 2, 1e4 * y[1] * y[2]
        return [third - first, first - second - third, second]

    output = subprocess.check_output([sys.executable, EXAMPLES / "robertson.py"], cwd=tmp_path, text=True, timeout=300)
    times, *amounts = np.loadtxt(output.splitlines()[1:-1]).T
    plain = solve_ivp(rates, (0, times[-1]), [1.0, 0.0, 0.0], "LSODA", times, rtol=1e-9, atol=1e-15)
    assert_allclose(amounts, plain.y, rtol=1e-3)


def test_thin_film_finds_the_thicknesses_within_their_errors(tmp_path):
    output = subprocess.check_output([sys.executable, EXAMPLES / "thin_film.py"], cwd=tmp_path, text=True, timeout=300)
    found, errors = np.array(re.findall(r"([\d.]+) \+- ([\d.]+)", output), float).T
    assert np.all(errors < 1)
    assert np.all(np.abs(found - [112, 58]) < 3 * errors)


def test_the_pole_swings_up_with_the_effort_that_differences_find(tmp_path):
    command = [sys.executable, EXAMPLES / "cart_pole.py", "--knots=12"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=300)
    assert_allclose(*map(float, re.findall(r"effort ([\d.]+)", output)), rtol=1e-3)
    assert (tmp_path / "cart_pole.png").read_bytes().startswith(b"\x89PNG")


def test_the_sampler_finds_the_simulated_parameters_as_differences_do(tmp_path):
    command = [sys.executable, EXAMPLES / "hamiltonian_sampler.py", "--draws=200"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=300)
    ours, plain = np.array(re.findall(r"centre ([\d.]+), spread ([\d.]+), (\d+)%", output), float)
    assert_allclose(ours, plain, rtol=0.02)
    assert_allclose(ours, [2.0, 1.5, 95], rtol=0.15)
    assert (tmp_path / "hamiltonian_sampler.png").read_bytes().startswith(b"\x89PNG")


def test_the_dosing_model_finds_the_simulated_parameters_within_their_errors(tmp_path):
    command = [sys.executable, EXAMPLES / "repeated_doses.py", "--patients=2"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=300)
    found, errors, true = np.array(re.findall(r"([\d.]+) \+- ([\d.]+) +\(simulated with ([\d.]+)", output), float).T
    assert len(found) == 5 and np.all(np.abs(found - true) < 3 * errors)
    assert_allclose(*map(float, re.findall(r"misfit ([\d.]+)", output)), rtol=1e-3)
    assert (tmp_path / "repeated_doses.png").read_bytes().startswith(b"\x89PNG")
