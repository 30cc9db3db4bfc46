"""Find the thicknesses of a two-layer coating from its reflectance, with a published package as the model.

The model is `tmm`, Steven Byrnes's transfer-matrix package, exactly as it is installed. The spectrum is simulated:
it is that of known thicknesses, with noise added. It needs the `examples` extra.
"""

import numpy as np
import tmm
from scipy.optimize import least_squares

from s2sgrad import jacobian

WAVELENGTHS = np.linspace(400.0, 800.0, 25)  # nm
INDICES = [1.0, 1.46, 2.3, 3.9 + 0.02j]  # air, the two layers, and the substrate
TRUTH, NOISE = (112.0, 58.0), 0.002


def spectrum(thicknesses):
    stack = [np.inf, thicknesses[0], thicknesses[1], np.inf]
    return np.array([tmm.coh_tmm("s", INDICES, stack, 0.0, wavelength)["R"] for wavelength in WAVELENGTHS])


def misfit(thicknesses, measured):
    return (spectrum(thicknesses) - measured) / NOISE


def main():
    measured = spectrum(TRUTH) + np.random.default_rng(0).normal(0.0, NOISE, WAVELENGTHS.size)
    fit = least_squares(misfit, [95.0, 70.0], jac=jacobian(misfit, wrt="thicknesses"), args=(measured,))
    if not fit.success:
        raise SystemExit(f"the fit failed: {fit.message}")
    errors = np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
    for name, found, error, truth in zip(("top", "bottom"), fit.x, errors, TRUTH, strict=True):
        print(f"{name} layer: {found:.2f} +- {error:.2f} nm (simulated with {truth:g})")


if __name__ == "__main__":
    main()
