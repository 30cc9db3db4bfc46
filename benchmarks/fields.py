"""Fifteen programs from as many fields, each in the style of its practitioners and written with no eye on the compiler.

`PROGRAMS` maps a name to the program and a maker of its arguments. The source is the first argument.
"""

import cmath
import logging
import math
from collections import deque, namedtuple
from dataclasses import dataclass, field

import numpy as np
from scipy import special, stats

PROGRAMS = {}
logger = logging.getLogger(__name__)


def program(make):
    def register(function):
        PROGRAMS[function.__name__] = function, make
        return function

    return register


# Control: a PID loop around a motor, with a transport delay.
class Pid:
    def __init__(self, kp, ki, kd, limit):
        self.kp, self.ki, self.kd, self.limit = kp, ki, kd, limit
        self.integral = 0.0
        self.previous = None

    def __call__(self, error, dt):
        self.integral += error * dt
        slope = 0.0 if self.previous is None else (error - self.previous) / dt
        self.previous = error
        return max(-self.limit, min(self.limit, self.kp * error + self.ki * self.integral + self.kd * slope))


@program(lambda r: (np.array([2.0, 0.7, 0.05]), np.repeat(r.normal(size=20), 500)))
def servo(gains, setpoints):
    controller, pipe = Pid(*gains, limit=5.0), deque([0.0] * 5)
    speed = cost = 0.0
    for wanted in setpoints:
        pipe.append(controller(wanted - speed, 0.01))
        speed += 0.01 * (pipe.popleft() - 0.8 * speed)
        cost += (wanted - speed) ** 2
    return cost / len(setpoints)


# Hydrology: a bucket model with parameters by name.
def make_catchment(r):
    parameters = {"capacity": 180.0, "beta": 2.1, "melt": 3.0, "fast": 0.2, "slow": 0.02, "percolation": 0.1}
    days = np.arange(7300)
    return parameters, r.gamma(0.4, 7.0, 7300), 8 - 12 * np.cos(days / 58.1) + r.normal(size=7300), r.gamma(2, 1, 7300)


@program(make_catchment)
def catchment(par, rain, temperature, gauged):
    store = {"snow": 0.0, "soil": 90.0, "upper": 5.0, "lower": 40.0}
    flow = []
    for p, t in zip(rain, temperature, strict=True):
        if t < 0:
            store["snow"] += p
            water = 0.0
        else:
            melt = min(store["snow"], par["melt"] * t)
            store["snow"] -= melt
            water = p + melt
        recharge = water * (store["soil"] / par["capacity"]) ** par["beta"]
        store["soil"] += water - recharge - 0.15 * max(t, 0) * store["soil"] / par["capacity"]
        store["upper"] += recharge
        down, quick = par["percolation"] * store["upper"], par["fast"] * store["upper"]
        store["upper"] -= down + quick
        store["lower"] += down - par["slow"] * store["lower"]
        flow.append(quick + par["slow"] * store["lower"])
    return np.sum((np.array(flow) - gauged) ** 2) / np.sum((gauged - gauged.mean()) ** 2)


# Astronomy: planets as objects that hold vectors.
@dataclass
class Body:
    mass: float
    position: np.ndarray
    velocity: np.ndarray


def make_planets(r):
    radii = 1.0 + np.arange(5)
    return 1e-3 * (1 + r.random(5)), radii, 400


@program(make_planets)
def planets(masses, radii, steps):
    bodies = [Body(1.0, np.zeros(3), np.zeros(3))]
    for mass, radius in zip(masses, radii, strict=True):
        bodies.append(Body(mass, np.array([radius, 0.0, 0.0]), np.array([0.0, radius**-0.5, 0.01])))
    for _ in range(steps):
        for i, first in enumerate(bodies):
            for second in bodies[i + 1 :]:
                apart = second.position - first.position
                pull = 0.02 * apart / np.linalg.norm(apart) ** 3
                first.velocity += second.mass * pull
                second.velocity -= first.mass * pull
        for body in bodies:
            body.position = body.position + 0.02 * body.velocity
    return bodies[0].position @ bodies[0].position


# Phylogenetics: the likelihood of a tree, by pruning.
class Clade:
    def __init__(self, branch, children=(), base=None):
        self.branch, self.children, self.base = branch, list(children), base


def make_tree(r):
    clades = [Clade(n, base=int(r.integers(4))) for n in range(256)]
    count = len(clades)
    while len(clades) > 1:
        clades.append(Clade(count, [clades.pop(int(r.integers(len(clades)))) for _ in range(2)]))
        count += 1
    return 0.05 + 0.3 * r.random(count), clades[0]


def partial_likelihood(clade, lengths):
    if not clade.children:
        below = np.zeros(4)
        below[clade.base] = 1.0
    else:
        below = np.ones(4)
        for child in clade.children:
            below = below * partial_likelihood(child, lengths)
    stays = math.exp(-4 / 3 * lengths[clade.branch])
    return stays * below + (1 - stays) * below.mean()


@program(make_tree)
def pruning(lengths, root):
    return np.log(partial_likelihood(root, lengths).mean())


# Neuroscience: a noisy neuron, with gates in a named tuple.
Gates = namedtuple("Gates", "m h n")


def relax(gate, opening, closing, dt):
    return gate + dt * (opening * (1 - gate) - closing * gate)


@program(lambda r: (np.array([120.0, 36.0, 0.3]), 8000))
def neuron(conductances, steps):
    np.random.seed(3)
    g_na, g_k, g_leak = conductances
    v, gates, dt, trace = -65.0, Gates(0.05, 0.6, 0.32), 0.01, []
    for _ in range(steps):
        gates = Gates(
            m=relax(gates.m, 1 / special.exprel(-(v + 40) / 10), 4 * np.exp(-(v + 65) / 18), dt),
            h=relax(gates.h, 0.07 * np.exp(-(v + 65) / 20), special.expit((v + 35) / 10), dt),
            n=relax(gates.n, 0.1 / special.exprel(-(v + 55) / 10), 0.125 * np.exp(-(v + 65) / 80), dt),
        )
        current = g_na * gates.m**3 * gates.h * (v - 50) + g_k * gates.n**4 * (v + 77) + g_leak * (v + 54.4)
        v += dt * (10 + np.random.randn() - current)
        trace.append(v)
    return np.mean(trace)


# Power systems: load flow by Gauss-Seidel.
def make_grid(r):
    lines = [(n, (n + step) % 14, complex(0.02, 0.06 + 0.1 * r.random())) for n in range(14) for step in (1, 3)]
    return 0.1 + 0.2 * r.random(14), lines


@program(make_grid)
def load_flow(demand, lines):
    n = len(demand)
    admittance = np.zeros((n, n), dtype=complex)
    for i, j, impedance in lines:
        admittance[i, j] -= 1 / impedance
        admittance[j, i] -= 1 / impedance
        admittance[i, i] += 1 / impedance
        admittance[j, j] += 1 / impedance
    voltage = np.ones(n, dtype=complex)
    for _ in range(200):
        for k in range(1, n):
            power = -demand[k] * cmath.rect(1.0, 0.3)
            others = admittance[k] @ voltage - admittance[k, k] * voltage[k]
            voltage[k] = (np.conj(power / voltage[k]) - others) / admittance[k, k]
    return sum(abs(voltage[i] - voltage[j]) ** 2 * (1 / z).real for i, j, z in lines)


# Econometrics: a GARCH likelihood with Student's errors.
@program(lambda r: (np.array([0.05, 0.08, 0.9, 7.0]), r.standard_t(6, 1500)))
def garch(theta, returns):
    omega, alpha, beta, nu = theta
    variance, loglik = np.var(returns), 0.0
    for t in range(1, len(returns)):
        variance = omega + alpha * returns[t - 1] ** 2 + beta * variance
        if variance <= 0:
            raise ValueError(f"the variance is not positive at t={t}")
        loglik += stats.t.logpdf(returns[t], nu, scale=np.sqrt(variance))
    return -loglik


# Chemical kinetics: a mechanism as data.
MECHANISM = [
    ({"A": 1, "B": 1}, {"C": 1}),
    ({"C": 1}, {"A": 1, "B": 1}),
    ({"C": 2}, {"D": 1}),
    ({"D": 1, "B": 1}, {"E": 2}),
    ({"E": 1}, {"A": 1}),
]


@program(lambda r: (0.5 + r.random(5), 2000))
def reactor(constants, steps):
    concentration = {"A": 1.0, "B": 0.8, "C": 0.1, "D": 0.1, "E": 0.1}
    for _ in range(steps):
        change = dict.fromkeys(concentration, 0.0)
        for k, (reactants, products) in zip(constants, MECHANISM, strict=True):
            rate = k
            for species, order in reactants.items():
                rate *= concentration[species] ** order
            for species, count in reactants.items():
                change[species] -= count * rate
            for species, count in products.items():
                change[species] += count * rate
        for species in concentration:
            concentration[species] += 0.002 * change[species]
    return concentration["E"]


# Robotics: forward kinematics along a path.
def link(theta, d, a, alpha):
    c, s, ca, sa = np.cos(theta), np.sin(theta), np.cos(alpha), np.sin(alpha)
    return np.array([[c, -s * ca, s * sa, a * c], [s, c * ca, -c * sa, a * s], [0, sa, ca, d], [0, 0, 0, 1]])


ARM = [(0.3, 0.0, np.pi / 2), (0.0, 0.4, 0.0), (0.0, 0.35, 0.0), (0.1, 0.0, np.pi / 2), (0.1, 0.0, -np.pi / 2)]


@program(lambda r: (r.normal(size=(400, 5)), r.normal(size=(400, 3))))
def arm(path, goals):
    misses = []
    for angles, goal in zip(path, goals, strict=True):
        frames = [np.eye(4)]
        for angle, joint in zip(angles, ARM, strict=True):
            frames.append(frames[-1] @ link(angle, *joint))
        misses.append(np.linalg.norm(frames[-1][:3, 3] - goal))
    return sum(misses) + np.sum(np.diff(path, axis=0) ** 2)


# Speech: the forward algorithm of a hidden Markov model.
@program(lambda r: (r.normal(size=(6, 6)), np.linspace(-2, 2, 6), r.normal(size=600)))
def hidden_markov(logits, means, frames):
    log_transition = logits - special.logsumexp(logits, axis=1, keepdims=True)
    log_alpha = np.full(len(means), -np.log(len(means)))
    for frame in frames:
        emission = stats.norm.logpdf(frame, loc=means, scale=0.7)
        log_alpha = special.logsumexp(log_alpha[:, None] + log_transition, axis=0) + emission
    return special.logsumexp(log_alpha)


# Audio: a chain of effects of several classes.
class Lowpass:
    def __init__(self, cutoff):
        self.a, self.y = 1 - math.exp(-cutoff), 0.0

    def process(self, x):
        self.y += self.a * (x - self.y)
        return self.y


class Drive:
    def __init__(self, gain):
        self.gain = gain

    def process(self, x):
        return math.tanh(self.gain * x)


class Echo:
    def __init__(self, feedback, length):
        self.feedback, self.line, self.at = feedback, [0.0] * length, 0

    def process(self, x):
        out = x + self.feedback * self.line[self.at]
        self.line[self.at] = out
        self.at = (self.at + 1) % len(self.line)
        return out


@program(lambda r: (np.array([0.4, 2.5, 0.45]), r.normal(size=16_000), r.normal(size=16_000)))
def pedalboard(knobs, dry, wanted):
    effects = [Lowpass(knobs[0]), Drive(knobs[1]), Echo(knobs[2], 441)]
    wet = np.empty_like(dry)
    for n, sample in enumerate(dry):
        for effect in effects:
            sample = effect.process(sample)
        wet[n] = sample
    return np.mean((wet - wanted) ** 2)


# Operations research: an inventory under random demand, with a ledger and a log.
@dataclass
class Warehouse:
    stock: float = 50.0
    on_order: list = field(default_factory=lambda: [0.0, 0.0, 0.0])
    costs: dict = field(default_factory=lambda: {"holding": 0.0, "shortage": 0.0})

    @property
    def position(self):
        return self.stock + sum(self.on_order)


@program(lambda r: (np.array([90.0, 0.6]), Warehouse(), r))
def inventory(policy, warehouse, rng):
    level, share = policy
    for day in range(10_000):
        warehouse.stock += warehouse.on_order.pop(0) - rng.gamma(4.0, 4.5)
        warehouse.on_order.append(share * max(level - warehouse.position, 0.0))
        if warehouse.stock >= 0:
            warehouse.costs["holding"] += 0.1 * warehouse.stock
        else:
            warehouse.costs["shortage"] -= 2.0 * warehouse.stock
        if day % 2000 == 0:
            logger.info(f"day {day}: {warehouse.stock:.1f} in stock")
    return sum(warehouse.costs.values()) / 10_000


# Structures: the compliance of a truss, assembled bar by bar.
def make_truss(r):
    nodes = np.array([(x, y) for x in range(20) for y in (0.0, 1.0)])
    bars = [(i, j) for i in range(40) for j in range(i + 1, 40) if np.linalg.norm(nodes[i] - nodes[j]) < 1.5]
    return 1 + r.random(len(bars)), nodes, bars


@program(make_truss)
def truss(areas, nodes, bars):
    stiffness = np.zeros((2 * len(nodes), 2 * len(nodes)))
    for area, (i, j) in zip(areas, bars, strict=True):
        dx, dy = nodes[j] - nodes[i]
        length = math.hypot(dx, dy)
        direction = np.array([-dx, -dy, dx, dy]) / length
        dofs = [2 * i, 2 * i + 1, 2 * j, 2 * j + 1]
        stiffness[np.ix_(dofs, dofs)] += 200 * area / length * np.outer(direction, direction)
    load = np.zeros(2 * len(nodes))
    load[-1] = -1.0
    return load[4:] @ np.linalg.solve(stiffness[4:, 4:], load[4:])


# Thermodynamics: a flash, by Newton's method with a guard.
def rachford_rice(fractions, ratios):
    vapour = 0.5
    for _ in range(50):
        terms = [z * (k - 1) / (1 + vapour * (k - 1)) for z, k in zip(fractions, ratios, strict=True)]
        try:
            step = sum(terms) / sum(term**2 / z for term, z in zip(terms, fractions, strict=True))
        except ZeroDivisionError:
            break
        vapour = min(max(vapour + step, 0.0), 1.0)
        if abs(step) < 1e-12:
            break
    return vapour


COMPONENTS = [
    {"name": "propane", "tc": 369.8, "pc": 42.5, "omega": 0.152},
    {"name": "butane", "tc": 425.1, "pc": 38.0, "omega": 0.2},
    {"name": "pentane", "tc": 469.7, "pc": 33.7, "omega": 0.252},
    {"name": "hexane", "tc": 507.6, "pc": 30.3, "omega": 0.301},
]


@program(lambda r: ([0.3, 0.25, 0.25, 0.2], np.linspace(325.0, 345.0, 500)))
def flash(fractions, temperatures):
    total = 0.0
    for t in temperatures:
        ratios = [c["pc"] / 5.0 * math.exp(5.373 * (1 + c["omega"]) * (1 - c["tc"] / t)) for c in COMPONENTS]
        total += rachford_rice(fractions, ratios)
    return total


# Statistical physics: a periodic lattice, relaxed site by site, with neighbours from a table.
@program(lambda r: (r.normal(size=(16, 16)), 20))
def spin_lattice(angles, sweeps):
    angles, size = angles.copy(), len(angles)
    for _ in range(sweeps):
        for i in range(size):
            for j in range(size):
                around = [angles[(i + di) % size, (j + dj) % size] for di, dj in ((1, 0), (-1, 0), (0, 1), (0, -1))]
                angles[i, j] += 0.1 * sum(np.sin(other - angles[i, j]) for other in around)
    return np.abs(np.exp(1j * angles).mean())
