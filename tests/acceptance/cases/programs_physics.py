"""Whole programs from physics and engineering."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from casebook import case
from numpy import cos, pi, sin
from scipy.sparse.linalg import spsolve

# Heat conduction in a rod, Crank-Nicolson


def tridag(a, b, c, d, n):
    # Thomas algorithm; b and d are overwritten, solution is left in d
    for i in range(1, n):
        w = a[i] / b[i - 1]
        b[i] = b[i] - w * c[i - 1]
        d[i] = d[i] - w * d[i - 1]
    d[n - 1] = d[n - 1] / b[n - 1]
    for i in range(n - 2, -1, -1):
        d[i] = (d[i] - c[i] * d[i + 1]) / b[i]


@case(lambda r: (r.uniform(0.5, 1.5, 9), 2.5, r.uniform(20, 80, 10), 12), wrt=(0, 1))
def heat_rod(cond, hconv, tmeas, nstep):
    n = len(tmeas)
    dx = 1.0 / (n - 1)
    dt = 5.0e-3
    tamb = 20.0
    t = np.full(n, tamb)
    t[0] = 100.0
    a = np.zeros(n)
    b = np.zeros(n)
    c = np.zeros(n)
    d = np.zeros(n)
    for it in range(nstep):
        for i in range(1, n - 1):
            rw = 0.5 * dt * cond[i - 1] / dx**2
            re = 0.5 * dt * cond[i] / dx**2
            a[i] = -rw
            b[i] = 1.0 + rw + re
            c[i] = -re
            d[i] = t[i] + rw * (t[i - 1] - t[i]) + re * (t[i + 1] - t[i])
        b[0] = 1.0
        d[0] = 100.0
        a[-1] = -cond[-1] / dx
        b[-1] = cond[-1] / dx + hconv
        d[-1] = hconv * tamb
        tridag(a, b, c, d, n)
        t[:] = d
    err = 0.0
    for i in range(n):
        err += (t[i] - tmeas[i]) ** 2
    return math.sqrt(err / n)


# Brusselator with an adaptive Bogacki-Shampine integrator


def ode23(f, tspan, y0, args=(), rtol=1e-3, atol=1e-6, max_steps=1000):
    """Integrate y' = f(t, y, *args) and return the accepted times and states."""
    t, t_end = tspan
    y = np.array(y0, dtype=float)
    h = 0.01 * (t_end - t)
    ts, ys = [t], [y.copy()]
    k1 = f(t, y, *args)
    while t < t_end - 1e-12:
        if len(ts) > max_steps:
            raise RuntimeError(f"too many steps at t={t:.3g}")
        h = min(h, t_end - t)
        k2 = f(t + h / 2, y + h / 2 * k1, *args)
        k3 = f(t + 3 * h / 4, y + 3 * h / 4 * k2, *args)
        y_new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        k4 = f(t + h, y_new, *args)
        scale = atol + rtol * np.maximum(np.abs(y), np.abs(y_new))
        err = np.linalg.norm(h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * k4) / 72 / scale)
        if err <= 1.0:
            t += h
            y, k1 = y_new, k4
            ts.append(t)
            ys.append(y.copy())
        h *= min(4.0, max(0.2, 0.9 * err ** (-1 / 3)))
    return np.array(ts), np.array(ys)


@case(lambda r: (np.array([1.0, 2.6]), [1.4, 2.9]), wrt=(0, 1))
def brusselator_adaptive(rates, y0):
    def rhs(t, y, a, b):
        u, v = y
        return np.array([a + u * u * v - (b + 1) * u, b * u - u * u * v])

    ts, ys = ode23(rhs, (0.0, 3.0), y0, args=tuple(rates))
    return np.trapezoid(ys[:, 0] ** 2, ts) + ys[-1, 1]


# Plane truss, direct stiffness method

BARS = [(0, 1), (1, 2), (3, 4), (4, 5), (1, 4), (2, 5), (0, 4), (3, 1), (1, 5), (4, 2)]
YOUNG = 70e9  # Pa
DENSITY = 2700.0  # kg/m^3


def truss_inputs(r):
    nodes = np.array([[0, 0], [1, 0], [2, 0], [0, 1], [1, 1], [2, 1]]) + 0.05 * r.normal(size=(6, 2))
    return r.uniform(1e-4, 3e-4, len(BARS)), nodes, {2: (0.0, -1e4), 5: (2e3, 0.0)}


@case(truss_inputs, wrt=(0, 1))
def truss_compliance(areas, nodes, loads, supports=(0, 3)):
    """Compliance of the ten-bar truss plus a mass penalty."""
    assert len(areas) == len(BARS), "one area per bar"
    ndof = 2 * nodes.shape[0]
    K = np.zeros((ndof, ndof))
    F = np.zeros(ndof)
    mass = 0
    for e, (i, j) in enumerate(BARS):
        dx, dy = nodes[j] - nodes[i]
        L = np.hypot(dx, dy)
        T = np.array([-dx, -dy, dx, dy]) / L
        dofs = [2 * i, 2 * i + 1, 2 * j, 2 * j + 1]
        K[np.ix_(dofs, dofs)] += YOUNG * areas[e] / L * np.outer(T, T)
        mass += DENSITY * areas[e] * L
    for node, force in loads.items():
        F[2 * node : 2 * node + 2] = force
    fixed = [2 * s + k for s in supports for k in (0, 1)]
    free = np.setdiff1d(np.arange(ndof), fixed)
    u = np.zeros(ndof)
    u[free] = np.linalg.solve(K[free][:, free], F[free])
    return F @ u + 5.0 * mass


# Lennard-Jones fluid in a periodic box


class LJSystem:
    def __init__(self, positions, box, epsilon=1.0, sigma=1.0, cutoff=2.5):
        self.x = positions.copy()
        self.v = np.zeros_like(positions)
        self.box = box
        self.epsilon, self.sigma, self.cutoff = epsilon, sigma, cutoff
        self.compute_forces()

    @property
    def kinetic_energy(self):
        return 0.5 * (self.v**2).sum()

    def compute_forces(self):
        d = self.x[:, None, :] - self.x[None, :, :]
        d -= self.box * np.round(d / self.box)
        r2 = np.sum(d * d, axis=-1)
        np.fill_diagonal(r2, np.inf)
        s6 = (self.sigma**2 / r2) ** 3
        s6[r2 > self.cutoff**2] = 0.0
        self.potential = 2 * self.epsilon * np.sum(s6 * s6 - s6)
        self.f = np.sum((24 * self.epsilon * (2 * s6 * s6 - s6) / r2)[..., np.newaxis] * d, axis=1)

    def step(self, dt):
        self.v += 0.5 * dt * self.f
        self.x += dt * self.v
        self.x %= self.box
        self.compute_forces()
        self.v += 0.5 * dt * self.f


def lj_inputs(r):
    lattice = 1.2 * np.indices((2, 2, 2)).reshape(3, -1).T
    return lattice + 0.05 * r.normal(size=(8, 3)), {"epsilon": 0.9, "sigma": 1.02}


@case(lj_inputs, wrt=(0, 1))
def lennard_jones_md(positions, forcefield, n_steps=20, dt=0.005):
    system = LJSystem(positions, box=4.0, cutoff=1.9, **forcefield)
    temperatures = []
    for step in range(n_steps):
        system.step(dt)
        if step % 4 == 3:
            temperatures.append(2 * system.kinetic_energy / (3 * len(positions)))
    return np.mean(temperatures) + 0.1 * system.potential


# Serial arm, Denavit-Hartenberg convention

TWISTS = (pi / 2, 0.0, 0.0, -pi / 2)
JOINT_LIMIT = np.deg2rad(50)


def dh(theta, d, a, alpha):
    ct, st, ca, sa = cos(theta), sin(theta), cos(alpha), sin(alpha)
    return np.array([[ct, -st * ca, st * sa, a * ct], [st, ct * ca, -ct * sa, a * st], [0, sa, ca, d], [0, 0, 0, 1]])


@case(
    lambda r: (np.array([0.3, -1.0, 0.7, 0.2]), r.uniform(0.1, 0.5, (4, 2)), np.array([0.5, 0.2, 0.4])),
    wrt=(0, 1),
)
def arm_pose_cost(q: np.ndarray, links: np.ndarray, goal: np.ndarray) -> float:
    """Reach the goal with the tool pointing up, away from singularities and joint limits."""
    frames = [np.eye(4)]
    for theta, (d, a), alpha in zip(q, links, TWISTS):
        frames.append(frames[-1] @ dh(theta, d, a, alpha))
    tip = frames[-1][:3, 3]
    J = np.column_stack([np.cross(T[:3, 2], tip - T[:3, 3]) for T in frames[:-1]])
    manipulability = np.sqrt(np.linalg.det(J @ J.T))
    tilt = np.arccos(np.clip(frames[-1][2, 2], -1.0, 1.0))
    limits = sum(max(0.0, abs(angle) - JOINT_LIMIT) ** 2 for angle in q)
    return float(np.linalg.norm(tip - goal) + 0.1 * tilt - 0.05 * np.log(manipulability) + limits)


# Diffractive optics

WAVELENGTH = 633e-9
PIXEL = 8e-6


def angular_spectrum(field, z):
    n = field.shape[0]
    padded = np.pad(field, n // 2)
    fx = np.fft.fftfreq(2 * n, d=PIXEL)
    FX, FY = np.meshgrid(fx, fx)
    H = np.exp(-1j * np.pi * WAVELENGTH * z * (FX**2 + FY**2))
    out = np.fft.ifft2(np.fft.fft2(padded) * H)
    return out[n // 2 : -n // 2, n // 2 : -n // 2]


@case(lambda r: (r.uniform(-1, 1, (2, 8, 8)), 4e-4, r.uniform(size=(8, 8))), wrt=(0, 1))
def phase_mask_design(masks, gap, target):
    n = masks.shape[-1]
    y, x = np.ogrid[-1 : 1 : n * 1j, -1 : 1 : n * 1j]
    field = np.exp(-(x**2 + y**2) / 0.6).astype(complex)
    field[x**2 + y**2 > 1.0] = 0
    for phase in masks:
        field *= np.exp(1j * phase)
        field = angular_spectrum(field, gap)
    far = np.fft.fftshift(np.fft.fft2(field, norm="ortho"))
    intensity = np.abs(far) ** 2
    intensity /= intensity.sum()
    efficiency = np.vdot(field, field).real / n**2
    return np.sum((intensity - target / target.sum()) ** 2) - 0.1 * efficiency


# Rainfall-runoff model with snow, soil and two reservoirs


def catchment_inputs(r):
    par = dict(tt=0.4, cfmax=3.1, fc=120.0, beta=2.2, lp=0.7, perc=1.3, k1=0.25, k2=0.04, uzl=4.0, k0=0.3)
    days = 40
    rain = r.gamma(0.6, 12.0, days) * (r.random(days) < 0.7)
    flow = r.gamma(3.0, 1.0, days)
    flow[[11, 23]] = np.nan
    return par, rain, np.linspace(-4, 9, days) + r.normal(size=days), r.uniform(0.5, 3, days), flow


@case(catchment_inputs)
def bucket_model_nse(par, precip, temp, pet, q_obs, warmup=5):
    """Nash-Sutcliffe efficiency of a conceptual catchment model; gaps in q_obs are NaN."""
    state = {"snow": 0.0, "soil": 0.5 * par["fc"], "upper": 0.0, "lower": 10.0}
    q_sim = np.empty(len(precip))
    for day, (p, t, e) in enumerate(zip(precip, temp, pet)):
        if t < par["tt"]:
            state["snow"] += p
            water = 0.0
        else:
            melt = min(par["cfmax"] * (t - par["tt"]), state["snow"])
            state["snow"] -= melt
            water = p + melt
        recharge = water * (state["soil"] / par["fc"]) ** par["beta"]
        state["soil"] += water - recharge
        state["soil"] -= e * min(1.0, state["soil"] / (par["lp"] * par["fc"]))
        state["upper"] += recharge
        percolation = min(par["perc"], state["upper"])
        state["upper"] -= percolation
        state["lower"] += percolation
        q0 = par.get("k0", 0.0) * max(state["upper"] - par["uzl"], 0)
        q1 = par["k1"] * state["upper"]
        q2 = par["k2"] * state["lower"]
        state["upper"] -= q0 + q1
        state["lower"] -= q2
        q_sim[day] = q0 + q1 + q2
    routed = np.convolve(q_sim, [0.25, 0.5, 0.25])[: len(q_sim)]
    sim, obs = routed[warmup:], q_obs[warmup:]
    return 1 - np.nansum((sim - obs) ** 2) / np.nansum((obs - np.nanmean(obs)) ** 2)


# Steady state of a cooled stirred reactor, A -> B -> C

R_GAS = 8.314


@dataclass
class Reaction:
    log_prefactor: float
    activation_energy: float
    enthalpy: float

    def rate_constant(self, T: float) -> float:
        return math.exp(self.log_prefactor - self.activation_energy / (R_GAS * T))


@case(lambda r: ([Reaction(14.0, 4.1e4, -3.0e4), Reaction(16.0, 5.2e4, -1.5e4)], 2.0, 330.0), wrt=(0, 1, 2))
def reactor_yield(reactions, tau, T_feed, *, ca0=2.0, rho_cp=4000.0, cooling=1.5, tol=1e-11, verbose=False):
    first, second = reactions
    x = np.array([ca0, 0.0, T_feed])
    for iteration in range(50):
        ca, cb, T = x
        k1, k2 = (rxn.rate_constant(T) for rxn in reactions)
        dk1 = k1 * first.activation_energy / (R_GAS * T**2)
        dk2 = k2 * second.activation_energy / (R_GAS * T**2)
        h1, h2 = -first.enthalpy / rho_cp, -second.enthalpy / rho_cp
        residual = np.array(
            [
                ca0 - ca - tau * k1 * ca,
                -cb + tau * (k1 * ca - k2 * cb),
                (1 + cooling) * (T_feed - T) + tau * (h1 * k1 * ca + h2 * k2 * cb),
            ]
        )
        if verbose:
            print(f"{iteration:3d}  |r| = {np.abs(residual).max():.3e}")
        if np.abs(residual).max() < tol:
            break
        jac = np.zeros((3, 3))
        jac[0] = -1 - tau * k1, 0, -tau * dk1 * ca
        jac[1] = tau * k1, -1 - tau * k2, tau * (dk1 * ca - dk2 * cb)
        jac[2, :2] = tau * h1 * k1, tau * h2 * k2
        jac[2, 2] = -(1 + cooling) + tau * (h1 * dk1 * ca + h2 * dk2 * cb)
        x -= np.linalg.solve(jac, residual)
    else:
        raise RuntimeError("Newton iteration did not converge")
    return x[1] / ca0


# Topology optimisation of a heat sink, SIMP interpolation

KE_THERMAL = np.array([[4, -1, -2, -1], [-1, 4, -1, -2], [-2, -1, 4, -1], [-1, -2, -1, 4]]) / 6


@case(lambda r: (r.uniform(0.2, 0.8, (4, 5)), 3.0), wrt=(0, 1))
def heat_sink_topology(x, penal, rmin=1.5, beta=4.0, volfrac=0.4):
    nely, nelx = x.shape
    nn = (nelx + 1) * (nely + 1)
    # density filter, then Heaviside projection
    iy, ix = np.divmod(np.arange(x.size), nelx)
    H = np.maximum(0, rmin - np.hypot(ix[:, None] - ix, iy[:, None] - iy))
    xf = H.dot(x.ravel()) / H.sum(1)
    xp = (np.tanh(beta / 2) + np.tanh(beta * (xf - 0.5))) / (2 * np.tanh(beta / 2))
    # assembly
    n1 = iy * (nelx + 1) + ix
    edof = np.c_[n1, n1 + 1, n1 + nelx + 2, n1 + nelx + 1]
    iK = np.repeat(edof, 4, axis=1).flatten()
    jK = np.tile(edof, (1, 4)).flatten()
    sK = np.kron(1e-3 + (1 - 1e-3) * xp**penal, KE_THERMAL.flatten())
    K = sp.coo_matrix((sK, (iK, jK)), shape=(nn, nn)).tocsc()
    # uniform heating, sink in the middle of the left edge
    f = 0.01 * np.ones(nn)
    free = np.delete(np.arange(nn), (nely // 2) * (nelx + 1))
    u = np.zeros(nn)
    u[free] = spsolve(K[free, :][:, free], f[free])
    return f @ u + 10 * (xp.mean() - volfrac) ** 2


# Acoustic waveform inversion


def ricker(t, f0):
    arg = (pi * f0 * (t - 1.0 / f0)) ** 2
    return (1 - 2 * arg) * np.exp(-arg)


@case(lambda r: (r.uniform(1500, 2200, (12, 14)), 45.0, 1e-2 * r.normal(size=(30, 4))), wrt=(0, 1))
def waveform_misfit(vp, f0, observed, dx=10.0, dt=2e-3, src=(2, 7)):
    nt = observed.shape[0]
    courant2 = (vp * dt / dx) ** 2
    if np.sqrt(courant2.max()) > 1 / np.sqrt(2):
        raise ValueError("CFL condition violated")
    p_old, p, p_new = (np.zeros(vp.shape) for _ in range(3))
    sponge = np.ones_like(vp)
    sponge[:, :2] = sponge[:, -2:] = sponge[-2:, :] = 0.85
    wavelet = ricker(np.arange(nt) * dt, f0)
    traces = np.zeros_like(observed)
    inner = np.s_[1:-1, 1:-1]
    for n in range(nt):
        lap = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * p[inner]
        p_new[inner] = 2 * p[inner] - p_old[inner] + courant2[inner] * lap
        p_new[src] += courant2[src] * wavelet[n]
        p_new *= sponge
        p *= sponge
        traces[n] = p_new[1, 2:-2:3]
        p_old, p, p_new = p, p_new, p_old
    roughness = np.sum(np.diff(vp, axis=0) ** 2) + np.sum(np.diff(vp, axis=1) ** 2)
    return 0.5 * np.sum((traces - observed) ** 2) + 1e-9 * roughness
