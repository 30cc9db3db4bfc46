"""Rules for SciPy. This module imports none of them, and not SciPy."""

FAMILIES = {
    "scipy.fft": ["fourier"],
    "scipy.integrate": ["quadrature", "flows"],
    "scipy.interpolate": ["splines"],
    "scipy.linalg": ["linalg", "factorisations", "matrix_functions"],
    "scipy.ndimage": ["filters"],
    "scipy.optimize": ["roots"],
    "scipy.signal": ["signals"],
    "scipy.sparse": ["sparse", "sparse_builders"],
    "scipy.sparse.linalg": ["sparse_solvers"],
    "scipy.spatial.distance": ["distances"],
    "scipy.special": ["special", "waves"],
    "scipy.stats": ["continuous", "discrete", "multivariate"],
}
