"""Whole programs from ten more fields, written without regard to which ops had rules."""

import numpy as np
from casebook import case
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import Polynomial, chebyshev
from scipy import special
from scipy.integrate import cumulative_trapezoid

# Cosmology: fit of supernova distances


def supernova_inputs(r):
    z = np.sort(r.uniform(0.05, 1.4, 12))
    return np.array([0.3, -1.0, 70.0]), z, 43 + 5 * np.log10(z) + r.normal(0, 0.1, 12), r.uniform(0.1, 0.2, 12)


@case(supernova_inputs)
def supernova_chi_square(theta, z, mu, sigma):
    omega_m, w, h0 = theta
    grid = np.linspace(0.0, z.max() * 1.01, 80)
    hubble = np.sqrt(omega_m * (1 + grid) ** 3 + (1 - omega_m) * np.power(1 + grid, 3 * (1 + w)))
    comoving = 299792.458 / h0 * cumulative_trapezoid(1 / hubble, grid, initial=0)
    luminosity = (1 + z) * np.interp(z, grid, comoving)
    residual = mu - (5 * np.log10(luminosity) + 25)
    covariance = np.diag(sigma**2) + 0.05**2 * np.exp(-np.abs(np.subtract.outer(z, z)) / 0.1)
    offset = np.average(residual, weights=sigma**-2)
    centred = residual - offset
    return centred @ np.linalg.solve(covariance, centred) + (offset / 0.3) ** 2


# Audio: a mel-cepstral distance between two signals


def mel_filters(n_fft, n_mels, rate):
    edges = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + rate / 1400), n_mels + 2) / 2595) - 1)
    freqs = np.fft.rfftfreq(n_fft, 1 / rate)
    ramps = np.subtract.outer(edges, freqs)
    widths = np.diff(edges)[:, None]
    return np.maximum(0, np.minimum(-ramps[:-2] / widths[:-1], ramps[2:] / widths[1:]))


def cepstrum(signal, n_fft=32, hop=8):
    signal = np.append(signal[0], signal[1:] - 0.97 * signal[:-1])
    padded = np.pad(signal, n_fft // 2, mode="reflect")
    frames = sliding_window_view(padded, n_fft)[::hop] * np.hanning(n_fft)
    power = np.abs(np.fft.rfft(frames, axis=-1)) ** 2
    decibels = 10 * np.log10(power @ mel_filters(n_fft, 6, 8000).T + 1e-6)
    basis = np.cos(np.pi / 6 * np.outer(np.arange(6) + 0.5, np.arange(4)))
    features = decibels @ basis
    return np.c_[features, np.gradient(features, axis=0)]


@case(lambda r: (r.normal(size=96), r.normal(size=96)))
def cepstral_distance(estimate, reference):
    difference = cepstrum(estimate) - cepstrum(reference)
    return np.sqrt(np.square(difference).sum(axis=1)).mean()


# Quantum information: entanglement after a variational circuit

PAULI_X = np.array([[0, 1], [1, 0]], dtype=complex)
PAULI_Y = np.array([[0, -1j], [1j, 0]])
CNOT = np.eye(4)[[0, 1, 3, 2]].reshape(2, 2, 2, 2)


def rotation(pauli, angle):
    return np.cos(angle / 2) * np.eye(2) - 1j * np.sin(angle / 2) * pauli


@case(lambda r: (r.uniform(0.3, 2.5, (2, 3, 2)),))
def entanglement_entropy(angles):
    n = angles.shape[1]
    state = np.zeros((2,) * n, dtype=complex)
    state.flat[0] = 1
    for layer in angles:
        for qubit, (a, b) in enumerate(layer):
            gate = rotation(PAULI_Y, b) @ rotation(PAULI_X, a)
            state = np.moveaxis(np.tensordot(gate, state, axes=(1, qubit)), 0, qubit)
        for qubit in range(n - 1):
            state = np.tensordot(CNOT, state, axes=([2, 3], [qubit, qubit + 1]))
            state = np.moveaxis(state, (0, 1), (qubit, qubit + 1))
    reduced = np.einsum(state, [0, 1, 2], state.conj(), [3, 1, 2], [0, 3])
    populations = np.linalg.eigvalsh(reduced).clip(min=1e-12)
    return -np.sum(populations * np.log2(populations)) + np.vdot(state, np.flip(state)).real


# Population ecology: growth rate and stable structure of a Leslie matrix


@case(lambda r: (r.uniform(0.2, 2.0, 5), r.uniform(0.4, 0.9, 4), r.dirichlet(np.ones(5))), wrt=(0, 1))
def leslie_fit(fecundity, survival, census):
    leslie = np.diag(survival, k=-1)
    leslie[0] = fecundity
    values, vectors = np.linalg.eig(leslie)
    lead = np.argmax(values.real)
    growth = values[lead].real
    structure = np.abs(vectors[:, lead])
    structure /= structure.sum()
    survivorship = np.r_[1.0, np.cumprod(survival)]
    reproduction = np.dot(survivorship, fecundity)
    generation = np.log(reproduction) / np.log(growth)
    projected = np.linalg.matrix_power(leslie, 6) @ census
    damping = growth / np.sort(np.abs(values))[-2]
    return special.rel_entr(census, structure).sum() + 0.1 * generation + np.log(projected.sum()) + damping


# Computer graphics: smoothing a triangle mesh


def mesh_inputs(r):
    corners = np.array([[1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1]], dtype=float)
    faces = np.array([[0, 2, 4], [2, 1, 4], [1, 3, 4], [3, 0, 4], [2, 0, 5], [1, 2, 5], [3, 1, 5], [0, 3, 5]])
    return corners + r.normal(0, 0.1, corners.shape), faces


@case(mesh_inputs)
def mesh_fairness(vertices, faces):
    triangles = vertices[faces]
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    areas = 0.5 * np.linalg.norm(normals, axis=1)
    vertex_area = np.bincount(faces.ravel(), weights=np.repeat(areas / 3, 3), minlength=len(vertices))
    vertex_normals = np.zeros_like(vertices)
    for corner in range(3):
        np.add.at(vertex_normals, faces[:, corner], normals)
    vertex_normals /= np.linalg.norm(vertex_normals, axis=1, keepdims=True)
    volume = np.linalg.det(triangles).sum() / 6
    edges = np.roll(triangles, -1, axis=1) - triangles
    lengths = np.sqrt(np.einsum("...i,...i->...", edges, edges))
    alignment = np.einsum("fci,fi->fc", vertex_normals[faces], normals / (2 * areas[:, None]))
    bending = np.arccos(np.clip(alignment, -1, 1)) ** 2
    return bending.mean() + np.ptp(vertex_area) + lengths.var(ddof=1) + (np.cbrt(volume) - 1) ** 2


# Meteorology: calibrating an ensemble forecast against gappy observations


def ensemble_inputs(r):
    observed = r.normal(1.0, 1.0, (7, 4))
    observed[r.random(observed.shape) < 0.2] = np.nan
    return np.array([0.2, 0.9, 1.3]), r.normal(size=(6, 7, 4)), observed


@case(ensemble_inputs, wrt=(0, 1))
def ensemble_calibration(coefficients, members, observed):
    bias, slope, inflation = coefficients
    centre = members.mean(axis=0, keepdims=True)
    calibrated = bias + slope * centre + inflation * (members - centre)
    skill = np.abs(calibrated - observed).mean(axis=0)
    spread = np.abs(calibrated[:, None] - calibrated[None, :]).mean(axis=(0, 1))
    crps = np.nanmean(skill - spread / 2)
    low, median, high = np.percentile(calibrated, [10, 50, 90], axis=0)
    error = median - observed
    robust = np.nanmedian(np.abs(error)) + np.nanstd(error, axis=0).mean()
    smooth = np.apply_along_axis(lambda series: np.convolve(series, np.ones(3) / 3, mode="valid"), 0, high - low)
    return crps + 0.1 * robust + 0.01 * np.sum(smooth**2)


# Spectroscopy: peaks on a polynomial baseline, by variable projection


def spectrum_inputs(r):
    shift = np.linspace(400.0, 900.0, 60)
    counts = 5 * np.exp(-(((shift - 600) / 30) ** 2)) + 3 * np.exp(-(((shift - 750) / 20) ** 2)) + shift / 400
    return np.array([[590.0, 20.0, 8.0], [760.0, 15.0, 5.0]]), np.array([1.0, 1.001, 2.0]), shift, counts


@case(spectrum_inputs, wrt=(0, 1))
def raman_misfit(peaks, calibration, shift, counts):
    axis = Polynomial(calibration * [1.0, 1.0, 1e-6])(shift)
    scaled = np.interp(axis, (axis.min() - 1, axis.max() + 1), (-1, 1))
    profiles = [special.voigt_profile(axis - centre, sigma, gamma) for centre, sigma, gamma in peaks]
    design = np.column_stack([*profiles, chebyshev.chebvander(scaled, 2)])
    amounts, *_ = np.linalg.lstsq(design, counts, rcond=None)
    baseline = chebyshev.chebval(scaled, amounts[len(peaks) :])
    residual = counts - design @ amounts
    trend = np.polyfit(scaled, residual**2, 1)
    return residual @ residual + 1e-4 * np.trapezoid(baseline, axis) + trend[0] ** 2


# Power systems: Newton's load flow, and the losses that it finds


def grid_inputs(r):
    lines = np.array([[0, 1], [0, 2], [1, 2], [2, 3], [1, 3]])
    return r.uniform(0.1, 0.3, 5), -r.uniform(0.1, 0.4, 3) - 0.1j * r.random(3), lines


@case(grid_inputs, wrt=(0, 1))
def transmission_losses(reactance, demand, lines):
    incidence = np.zeros((len(lines), 4))
    np.put_along_axis(incidence, lines, [1.0, -1.0], axis=1)
    admittance = incidence.T @ np.diagflat(np.reciprocal(0.02 + 1j * reactance)) @ incidence
    magnitude, phase = np.ones(4), np.zeros(4)
    free = np.ix_(range(1, 4), range(1, 4))
    for _ in range(5):
        voltage = magnitude * np.exp(1j * phase)
        current = admittance @ voltage
        mismatch = (voltage * current.conj())[1:] - demand
        unit = np.diag(voltage / abs(voltage))
        by_phase = 1j * np.diag(voltage) @ np.conj(np.diag(current) - admittance * voltage)
        by_size = np.diag(voltage) @ np.conj(admittance @ unit) + np.diag(current.conj()) @ unit
        jacobian = np.block([[by_phase[free].real, by_size[free].real], [by_phase[free].imag, by_size[free].imag]])
        turn, grow = np.split(np.linalg.solve(jacobian, -np.r_[mismatch.real, mismatch.imag]), 2)
        phase[1:] += turn
        magnitude[1:] += grow
    voltage = magnitude * np.exp(1j * phase)
    return np.real(voltage @ np.conj(admittance @ voltage)) + np.degrees(np.ptp(np.angle(voltage))) / 100


# Economics: inequality after tax in a simulated population


@case(lambda r: (np.array([0.1, 0.25, 0.4]), 0.2, 0.6), wrt=(0, 1, 2))
def welfare_after_tax(rates, log_mean, log_spread):
    rng = np.random.default_rng(7)
    income = rng.lognormal(log_mean, log_spread, size=40) + rng.uniform(0, log_spread, 40)
    income = income * rng.normal(1.0, log_spread / 10, income.shape)
    thresholds = np.array([0.0, 1.0, 2.0, np.inf])
    taxed = np.clip(income[:, None] - thresholds[:-1], 0, np.diff(thresholds))
    tax = taxed @ rates
    net = income - tax + tax.mean()
    net.sort()
    lorenz = np.insert(np.add.accumulate(net), 0, 0) / net.sum()
    gini = 1 - 2 * np.trapezoid(lorenz, dx=1 / net.size)
    revenue, _ = np.histogram(np.arange(40), bins=4, weights=tax)
    quintiles = np.add.reduceat(net, np.arange(0, 40, 8))
    utility = np.piecewise(net, [net < 1], [lambda c: c - 1, np.log])
    return utility.mean() - gini + quintiles[0] / quintiles[-1] - 0.01 * revenue.std()


# Structural biology: superposing two chains, and their backbone torsions


def torsions(chain):
    bonds = np.diff(chain, axis=0)
    planes = np.linalg.cross(bonds[:-1], bonds[1:])
    axis = bonds[1:-1] / np.linalg.vector_norm(bonds[1:-1], axis=-1, keepdims=True)
    return np.arctan2(np.vecdot(np.cross(planes[:-1], planes[1:]), axis), np.vecdot(planes[:-1], planes[1:]))


@case(lambda r: (r.normal(size=(8, 3)).cumsum(axis=0), r.normal(size=(8, 3)).cumsum(axis=0), r.uniform(12, 16, 8)))
def structure_alignment(model, target, masses):
    model = model - np.average(model, axis=0, weights=masses)
    target = target - np.average(target, axis=0, weights=masses)
    u, _, vt = np.linalg.svd(model.T @ (masses[:, None] * target))
    u[:, -1] *= np.sign(np.linalg.det(u @ vt))
    rmsd = np.sqrt(np.mean(np.sum((model @ u @ vt - target) ** 2, axis=1)))
    gyration = np.linalg.eigvalsh(np.cov(model, rowvar=False, aweights=masses))
    i, j = np.triu_indices(len(model), k=2)
    nearest = np.partition(np.linalg.norm(model[i] - model[j], axis=1), 3)[:3]
    twist = np.unwrap(torsions(model)) - np.unwrap(torsions(target))
    return rmsd + gyration[0] / gyration[-1] + np.logaddexp.reduce(-nearest) + np.mean(1 - np.cos(twist))
