"""Programs built on SciPy's sparse matrices, splines and solvers."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from casebook import case
from scipy import integrate, interpolate, optimize
from scipy.sparse.linalg import factorized, splu, spsolve

# Sparse matrices

SECOND_DIFFERENCE = sp.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(6, 6), format="csr")


@case(lambda r: (r.normal(size=6), 0.2), wrt=(0, 1))
def diffusion_with_a_constant_operator(u, rate):
    for _ in range(3):
        u = u + rate * SECOND_DIFFERENCE @ u + 0.1 * np.sin(u @ SECOND_DIFFERENCE) + 0.01 * SECOND_DIFFERENCE.T.dot(u)
    return u**2


@case(lambda r: (r.normal(size=9), r.uniform(1, 2, 9)), wrt=(0, 1))
def screened_poisson(source, screening):
    line = sp.lil_matrix((3, 3))
    for i in range(3):
        line[i, i] = 2.0
    line.setdiag(-1.0, 1)
    laplacian = sp.kron(sp.eye(3), line) + sp.kron(line.T, sp.identity(3))
    return spsolve((laplacian + sp.diags(screening)).tocsc(), source) @ (laplacian * source)


EDGES = np.array([[0, 1], [1, 2], [2, 3], [3, 0], [0, 2], [1, 2]])


@case(lambda r: (np.array([1.0, 0.0, 2.0, 0.5, 0.0, 0.0]), r.normal(size=(4, 2))), wrt=(0, 1))
def graph_convolution_with_zero_weights(weights, features):
    adjacency = sp.csr_matrix((weights, (EDGES[:, 0], EDGES[:, 1])), shape=(4, 4))
    adjacency = adjacency + adjacency.T + sp.eye(4)
    scaling = sp.diags(np.asarray(adjacency.sum(axis=1)).ravel() ** -0.5)
    return np.tanh(scaling @ adjacency @ scaling @ features)


@case(lambda r: (r.uniform(0.5, 1.5, 5), r.normal(size=6)), wrt=(0, 1))
def implicit_steps_with_one_factorisation(conductance, u):
    gradient = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(5, 6))
    stiffness = (gradient.T @ sp.diags_array(conductance) @ gradient).tocsr()
    lu, smooth = splu((sp.eye_array(6) + 0.3 * stiffness).tocsc()), factorized((sp.eye(6) - SECOND_DIFFERENCE).tocsc())
    for _ in range(3):
        u = smooth(lu.solve(u**2))
    return u[0] + stiffness[1, 2] + stiffness.diagonal()[3]


@dataclass
class Truss:
    constraints: sp.csr_array
    stiffness: object = None

    def assemble(self, areas):
        self.stiffness = sp.csr_array((4, 4))
        for (i, j), area in zip(EDGES, areas, strict=True):
            self.stiffness += sp.coo_array(([area, -area, -area, area], ([i, i, j, j], [i, j, i, j])), shape=(4, 4))


@case(lambda r: (r.uniform(1, 2, 6), Truss(sp.csr_array([[1.0, 0, 0, 0]]))))
def saddle_point_system(areas, truss):
    truss.assemble(areas)
    assert sp.issparse(truss.stiffness) and isinstance(truss.stiffness, sp.sparray)
    whole = sp.block_array([[truss.stiffness, truss.constraints.T], [truss.constraints, None]], format="csc")
    inner = truss.stiffness[np.ix_([1, 2], [1, 3])]
    return spsolve(whole, np.arange(5.0)), (inner * inner).sum(), abs(inner).power(3).toarray()


# Splines


@case(lambda r: (np.arange(6) + r.uniform(-0.2, 0.2, 6), r.normal(size=6), 1.3), wrt=(0, 1, 2))
def area_and_curvature_of_a_spline(knots, heights, end):
    curve = interpolate.CubicSpline(knots, heights, bc_type="natural")
    return curve.integrate(0.5, 3 * end) + curve.derivative(2)(end) ** 2 + curve.antiderivative()(2 * end)


DRAG = interpolate.interp1d([0.0, 0.8, 1.2, 3.0], [0.2, 0.25, 0.6, 0.3], kind="cubic")
DENSITY = interpolate.PchipInterpolator([0.0, 1.0, 2.0, 5.0], [1.2, 0.9, 0.4, 0.1])


@case(lambda r: (1.7, 0.3), wrt=(0, 1))
def flight_through_constant_tables(speed, height):
    for _ in range(4):
        speed = speed - 0.2 * DRAG(speed) * DENSITY(height) * speed**2
        height = height + 0.3 * speed
    return height


@case(lambda r: (r.normal(size=5), 0.37), wrt=(0, 1))
def shifted_signal_with_held_ends(samples, delay):
    times = np.arange(5.0)
    signal = interpolate.interp1d(times, samples, bounds_error=False, fill_value=(samples[0], samples[-1]))
    return signal(1.5 * times - delay) ** 2


@case(lambda r: (r.normal(size=(4, 2)), r.uniform(-5, 9, 3)), wrt=(0, 1))
def closed_track(corners, along):
    track = interpolate.CubicSpline(np.arange(5.0), np.vstack([corners, corners[:1]]), bc_type="periodic")
    return np.hypot(*track(along, 1).T), track.integrate(along[0], along[1]) ** 2


# Roots


@case(lambda r: (0.4, np.array([0.5, 2.0])), wrt=(0, 1))
def kepler_orbit(eccentricity, anomalies):
    one = optimize.brentq(lambda e, m: e - eccentricity * math.sin(e) - m, 0.0, 4.0, args=(anomalies[0],), xtol=1e-15)
    each = optimize.newton(lambda e: e - eccentricity * np.sin(e) - anomalies, anomalies, tol=1e-14)
    return math.cos(one) + np.sin(each)


class Market:
    def __init__(self, elasticities):
        self.elasticities, self.prices = elasticities, np.ones(2)

    def excess(self, prices, income):
        self.prices[:] = prices
        return income * self.prices**-self.elasticities - self.prices - 0.1 * self.prices[::-1]


@case(lambda r: (r.uniform(0.5, 1.5, 2), 2.0), wrt=(0, 1))
def equilibrium_that_is_left_in_the_model(elasticities, income):
    market = Market(elasticities)
    found = optimize.root(market.excess, [1.0, 1.0], args=(income,), tol=1e-13)
    return found.x[0] * found.success + market.prices[1] ** 2


# Integrals


@case(lambda r: (1.5, 0.7), wrt=(0, 1))
def moments_with_a_singular_and_an_infinite_end(shape, cut):
    head, _ = integrate.quad(lambda x: x ** (shape - 2) * math.exp(-x), 0, cut, epsabs=1e-13, epsrel=1e-13)
    return head * integrate.quad(lambda x, k: math.exp(-(x**k)), cut, np.inf, args=(shape,), epsabs=1e-13)[0]


@case(lambda r: (0.6,))
def payoff_that_switches_on_at_a_source(strike):
    return integrate.quad(lambda x: math.exp(x) if x > strike else x * strike, 0, 1, points=[strike])[0]


# Initial value problems


def predation(state, t, birth, meeting):
    prey, predators = state
    return [birth * prey - meeting * prey * predators, meeting * prey * predators - predators]


@case(lambda r: (np.array([1.2, 0.8]), np.array([1.0, 0.5])), wrt=(0, 1), tolerance=1e-5)
def populations_by_odeint(rates, start):
    return integrate.odeint(predation, start, np.linspace(0, 1, 4), args=tuple(rates), rtol=1e-13, atol=1e-13) ** 2


@case(lambda r: (0.3, 0.8), wrt=(0, 1))
def swing_until_a_free_time(damping, duration):
    def rate(t, y):
        return np.array([y[1], -damping * y[1] - np.sin(y[0])])

    return integrate.solve_ivp(rate, (0, duration), [1.0, 0.0], "DOP853", rtol=1e-12, atol=1e-12).y[0, -1]
