"""Whole programs from statistics and quantitative finance."""

import math
from collections import namedtuple

import numpy as np
from casebook import case
from scipy import stats
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from scipy.special import expit, gammaln, logsumexp, softmax

LOG_2PI = math.log(2 * math.pi)

# Kalman filter for a target moving in the plane


def track_inputs(r):
    ys = np.cumsum(0.5 + 0.3 * r.normal(size=(15, 2)), axis=0)
    ys[[4, 9]] = np.nan
    return np.array([-1.0, -0.7, -1.2, 0.3]), ys


@case(track_inputs)
def kalman_nll(theta, ys, dt=0.5):
    """Negative log-likelihood of a constant-velocity model.

    Parameters
    ----------
    theta : (4,) log process noise, two log measurement sds, arctanh of their correlation
    ys : (T, 2) positions; rows of NaN are missed detections
    """
    q, sx, sy = np.exp(theta[:3])
    rho = np.tanh(theta[3])
    I2 = np.eye(2)
    F = np.block([[I2, dt * I2], [np.zeros((2, 2)), I2]])
    Q = q * np.kron([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], I2)
    H = np.eye(2, 4)
    R = np.array([[sx**2, rho * sx * sy], [rho * sx * sy, sy**2]])
    m, P = np.zeros(4), np.diag([10.0, 10.0, 1.0, 1.0])
    nll = 0.0
    for y in ys:
        m = F @ m
        P = F @ P @ F.T + Q
        if np.isnan(y).any():
            continue
        v = y - H @ m
        S = H @ P @ H.T + R
        S_inv = np.linalg.inv(S)
        K = P @ H.T @ S_inv
        m += K @ v
        P -= K @ S @ K.T
        P = 0.5 * (P + P.T)
        _, logdet = np.linalg.slogdet(S)
        nll += 0.5 * (logdet + v @ S_inv @ v + len(y) * LOG_2PI)
    return nll


# GJR-GARCH(1,1) with Student-t innovations


@case(lambda r: (np.array([0.03, 0.05, 0.06, 0.08, 0.85, 7.0]), r.standard_t(6, size=60)))
def garch_nll(params, returns):
    mu, omega, alpha, gamma, beta, nu = params
    if omega <= 0 or nu <= 2 or not 0 < alpha + gamma / 2 + beta < 1:
        return 1e10
    eps = np.asarray(returns) - mu
    T = eps.size
    sigma2 = np.empty(T)
    sigma2[0] = np.var(eps, ddof=1)
    for t in range(1, T):
        shock = eps[t - 1] ** 2
        sigma2[t] = omega + alpha * shock + gamma * shock * (eps[t - 1] < 0) + beta * sigma2[t - 1]
    const = gammaln((nu + 1) / 2) - gammaln(nu / 2) - 0.5 * np.log(np.pi * (nu - 2))
    ll = const - 0.5 * np.log(sigma2) - (nu + 1) / 2 * np.log1p(eps**2 / (sigma2 * (nu - 2)))
    if not np.all(np.isfinite(ll)):
        return 1e10
    return -ll.sum()


# Hidden Markov model with Gaussian emissions


class GaussianHMM:
    def __init__(self, trans_logits, means, log_sds):
        self.trans_logits = trans_logits
        self.means = means
        self.log_sds = log_sds
        self.n_states = len(means)

    def stationary(self, A):
        n = self.n_states
        return np.linalg.solve((np.eye(n) - A + 1).T, np.ones(n))

    def score(self, obs):
        A = softmax(self.trans_logits, axis=1)
        log_b = stats.norm.logpdf(obs[:, None], loc=self.means, scale=np.exp(self.log_sds))
        log_alpha = np.full((len(obs), self.n_states), -np.inf)
        log_alpha[0] = np.log(self.stationary(A)) + log_b[0]
        for t in range(1, len(obs)):
            log_alpha[t] = logsumexp(log_alpha[t - 1][:, None] + np.log(A), axis=0) + log_b[t]
        return logsumexp(log_alpha[-1])


def hmm_inputs(r):
    model = GaussianHMM(r.normal(size=(3, 3)), np.array([-1.0, 0.2, 1.5]), 0.2 * r.normal(size=3))
    return model, [r.normal(size=n) for n in (7, 4, 9)]


@case(hmm_inputs)
def hmm_nll(model, sequences):
    return -sum(model.score(seq) for seq in sequences) / sum(map(len, sequences))


# Gaussian process regression


def matern52(X1, X2, lengthscales, variance):
    r = np.sqrt(5) * cdist(X1 / lengthscales, X2 / lengthscales)
    return variance * (1 + r + r**2 / 3) * np.exp(-r)


def gp_inputs(r):
    X = r.uniform(-2, 2, (12, 2))
    hyper = {"log_ls": np.array([0.1, -0.3]), "log_var": 0.2, "log_noise": -2.0, "mean": 0.1}
    return hyper, X, np.sin(X[:, 0]) * X[:, 1] + 0.1 * r.normal(size=12)


@case(gp_inputs, wrt=(0, 1))
def gp_marginal_likelihood(hyper: dict, X: np.ndarray, y: np.ndarray, jitter: float = 1e-8) -> float:
    X = np.atleast_2d(X)
    n = X.shape[0]
    K = matern52(X, X, np.exp(hyper["log_ls"]), np.exp(hyper["log_var"]))
    K[np.diag_indices_from(K)] += np.exp(hyper["log_noise"]) + jitter
    try:
        factor = cho_factor(K, lower=True)
    except np.linalg.LinAlgError:
        return -np.inf
    resid = y - hyper["mean"]
    alpha = cho_solve(factor, resid)
    log_lik = -0.5 * resid.dot(alpha) - np.log(np.diag(factor[0])).sum() - n / 2 * LOG_2PI
    log_prior = stats.gamma.logpdf(np.exp(hyper["log_ls"]), a=2.0, scale=0.5).sum()
    return log_lik + log_prior


# Zero-inflated negative binomial regression with random intercepts


def claims_inputs(r):
    n = 30
    data = {
        "X": r.normal(size=(n, 2)),
        "y": r.poisson(2.5, n) * (r.random(n) < 0.7),
        "group": r.integers(0, 4, n),
        "exposure": r.uniform(0.5, 2, n),
    }
    return 0.4 * r.normal(size=10), data


@case(claims_inputs)
def zinb_log_posterior(theta, data):
    X, y = data["X"], data["y"]
    X = np.hstack([np.ones((len(y), 1)), (X - X.mean(0)) / X.std(0)])
    p, n_groups = X.shape[1], data["group"].max() + 1
    beta, z, (log_tau, log_phi, logit_pi) = np.split(theta, [p, p + n_groups])
    tau, phi, pi0 = np.exp(log_tau), np.exp(log_phi), expit(logit_pi)

    mu = np.exp(X @ beta + tau * z[data["group"]] + np.log(data["exposure"]))
    ll = gammaln(y + phi) - gammaln(phi) - gammaln(y + 1)
    ll += phi * np.log(phi / (phi + mu)) + y * np.log(mu / (phi + mu))
    ll += np.log1p(-pi0)
    zero = y == 0
    ll[zero] = np.logaddexp(np.log(pi0), ll[zero])

    lp = stats.norm(0, 2.5).logpdf(beta).sum() + stats.norm.logpdf(z).sum()
    lp += stats.halfcauchy.logpdf(tau) + log_tau
    lp += stats.beta.logpdf(pi0, 2, 5)
    return ll.sum() + lp


# Asian basket option by Monte Carlo

Market = namedtuple("Market", "spots vols rate corr")


@case(lambda r: (Market(np.array([100.0, 95.0]), np.array([0.2, 0.3]), 0.03, 0.4), 98.0, 1.5), wrt=(0, 1, 2))
def asian_basket_price(market, strike, maturity, kind="call", n_paths=64, n_steps=8, seed=2024):
    """Price with antithetic paths; the gradient gives deltas, vegas, rho and theta."""
    rng = np.random.default_rng(seed)
    dt = maturity / n_steps
    L = np.linalg.cholesky([[1.0, market.corr], [market.corr, 1.0]])
    z = rng.standard_normal((n_paths // 2, n_steps, 2))
    z = np.concatenate((z, -z)) @ L.T
    S = np.zeros((n_paths, n_steps + 1, 2))
    S[:, 0] = market.spots
    drift = (market.rate - 0.5 * market.vols**2) * dt
    for k in range(n_steps):
        S[:, k + 1] = S[:, k] * np.exp(drift + market.vols * math.sqrt(dt) * z[:, k])
    average = np.average(S[:, 1:], axis=2, weights=[0.6, 0.4]).mean(axis=1)
    if kind == "call":
        payoff = np.maximum(average - strike, 0)
    elif kind == "put":
        payoff = np.maximum(strike - average, 0)
    else:
        raise ValueError(f"unknown option kind {kind!r}")
    return math.exp(-market.rate * maturity) * payoff.mean()


# Bootstrapped swap curve and a book of swaps


class ZeroCurve:
    def __init__(self):
        self.times = []
        self.rates = []

    def df(self, t):
        return np.exp(-np.interp(t, self.times, self.rates) * t)

    def par_rate(self, tenor, freq=2):
        dates = np.arange(1, round(tenor * freq) + 1) / freq
        return (1 - self.df(tenor)) / (self.df(dates).sum() / freq)

    @classmethod
    def bootstrap(cls, tenors, quotes):
        curve = cls()
        for tenor, quote in zip(tenors, quotes):
            curve.times.append(tenor)
            curve.rates.append(quote)

            def mispricing(rate):
                curve.rates[-1] = rate
                return curve.par_rate(tenor) - quote

            curve.rates[-1] = brentq(mispricing, -0.05, 0.5, xtol=1e-15)
        return curve


BOOK = [
    {"notional": 10.0, "fixed": 0.031, "tenor": 4, "side": "pay"},
    {"notional": 25.0, "fixed": 0.036, "tenor": 7.5, "side": "receive"},
    {"notional": 5.0, "fixed": 0.028, "tenor": 1.5, "side": "pay"},
]


@case(lambda r: (np.array([0.025, 0.028, 0.030, 0.034, 0.038]), [1, 2, 3, 5, 10]))
def swap_book_value(quotes, tenors):
    curve = ZeroCurve.bootstrap(tenors, quotes)
    pv = 0.0
    for trade in BOOK:
        dates = np.arange(0.5, trade["tenor"] + 0.25, 0.5)
        annuity = 0.5 * np.sum(curve.df(dates))
        sign = 1 if trade["side"] == "pay" else -1
        pv += sign * trade["notional"] * (curve.par_rate(trade["tenor"]) - trade["fixed"]) * annuity
    return pv


# Stratified Cox regression


def survival_inputs(r):
    n = 24
    return 0.5 * r.normal(size=3), r.normal(size=(n, 3)), r.exponential(size=n), r.random(n) < 0.7, r.integers(0, 2, n)


@case(survival_inputs)
def cox_partial_likelihood(beta, X, time, event, strata=None, penalty=0.1, l1_ratio=0.5):
    """Breslow partial likelihood with an elastic-net penalty."""
    if strata is None:
        strata = np.zeros(len(time), dtype=int)
    eta = np.dot(X, beta)
    eta -= eta.max()
    loglik = 0
    for s in np.unique(strata):
        idx = np.flatnonzero(strata == s)
        idx = idx[np.argsort(time[idx])]
        risk = np.cumsum(np.exp(eta[idx])[::-1])[::-1]
        died = event[idx]
        loglik += np.sum(eta[idx][died] - np.log(risk[died]))
    l1 = np.linalg.norm(beta, 1)
    l2 = np.square(beta).sum()
    return -loglik / np.count_nonzero(event) + penalty * (l1_ratio * l1 + (1 - l1_ratio) * l2 / 2)


# Gaussian mixture with full covariances


def unpack_covariance(vec, d):
    L = np.zeros((d, d))
    L[np.tril_indices(d)] = vec
    L[range(d), range(d)] = np.exp(L.diagonal())
    return L @ L.T


@case(
    lambda r: (r.normal(size=2), r.normal(size=(3, 2)), 0.3 * r.normal(size=(3, 3)), r.normal(size=(20, 2))),
    wrt=(0, 1, 2),
)
def mixture_nll(logits, means, chol_params, X, concentration=2.0):
    n, d = X.shape
    weights = np.exp(np.append(logits, 0.0))
    weights /= np.sum(weights)
    covs = [unpack_covariance(v, d) for v in chol_params]
    log_joint = np.stack(
        [np.log(w) + stats.multivariate_normal.logpdf(X, mean=m, cov=C) for w, m, C in zip(weights, means, covs)],
        axis=1,
    )
    log_prior = (concentration - 1) * np.log(weights).sum()
    for C in covs:
        log_prior -= 0.05 * np.trace(np.linalg.inv(C))
    return -(logsumexp(log_joint, axis=1).sum() + log_prior) / n


# American put on a binomial tree, with the Black-Scholes price as control variate


def ncdf(x):
    return 0.5 * (1.0 + math.erf(x / math.sqrt(2.0)))


def bs_put(S, K, r, q, vol, T):
    d1 = (math.log(S / K) + (r - q + 0.5 * vol * vol) * T) / (vol * math.sqrt(T))
    d2 = d1 - vol * math.sqrt(T)
    return K * math.exp(-r * T) * ncdf(-d2) - S * math.exp(-q * T) * ncdf(-d1)


@case(lambda r: (97.0, 100.0, 0.05, 0.01, 0.25, 0.75), wrt=(0, 1, 2, 3, 4, 5))
def american_put_tree(S, K, r, q, vol, T, N=20):
    dt = T / N
    u = math.exp(vol * dt**0.5)
    d = 1 / u
    p = (math.exp((r - q) * dt) - d) / (u - d)
    assert 0 < p < 1, "arbitrage in the tree"
    disc = math.exp(-r * dt)
    V = [0.0] * (N + 1)
    for j in range(N + 1):
        V[j] = max(K - S * u**j * d ** (N - j), 0.0)
    european = disc**N * sum(math.comb(N, j) * p**j * (1 - p) ** (N - j) * V[j] for j in range(N + 1))
    for i in reversed(range(N)):
        for j in range(i + 1):
            hold = disc * (p * V[j + 1] + (1 - p) * V[j])
            exercise = K - S * pow(u, 2 * j - i)
            V[j] = exercise if exercise > hold else hold
    return V[0] + bs_put(S, K, r, q, vol, T) - european
