"""Rules for SciPy. This module imports none of them, and not SciPy."""

FAMILIES = {
    "scipy.fft": ["fourier"],
    "scipy.integrate": ["quadrature"],
    "scipy.linalg": ["linalg"],
    "scipy.ndimage": ["filters"],
    "scipy.signal": ["signals"],
    "scipy.spatial.distance": ["distances"],
    "scipy.special": ["special"],
    "scipy.stats": ["distributions"],
}
