"""Fit a Poisson regression whose data lies in shards on the workers of a Dask cluster.

    python examples/distributed_fit.py                  # starts a local cluster
    python examples/distributed_fit.py tcp://host:8786  # uses a scheduler whose workers have s2sgrad

The derivative is sent to each worker once, and is compiled there on its first call. After that only the weights and
the gradients travel. It needs the `examples` extra. The data is simulated.
"""

import argparse

import numpy as np
from distributed import Client, LocalCluster, WorkerPlugin, get_worker
from scipy.optimize import minimize

from s2sgrad import value_and_grad

TRUE_WEIGHTS = np.array([0.5, -0.3, 0.2, 0.0, 0.4])


def negative_log_likelihood(weights, features, counts):
    log_rate = features @ weights
    return np.sum(np.exp(log_rate) - counts * log_rate)


def load_shard(number):
    """A real program would read a file here."""
    rng = np.random.default_rng(number)
    features = rng.normal(size=(2000 + 100 * number, len(TRUE_WEIGHTS)))
    return features, rng.poisson(np.exp(features @ TRUE_WEIGHTS))


class Objective(WorkerPlugin):
    """Stays on each worker, with what it has compiled. A derivative passed with each task would be made anew."""

    name = "objective"

    def __init__(self, derivative):
        self.derivative = derivative


def on_shard(weights, shard):
    return get_worker().plugins["objective"].derivative(weights, *shard)


def fit(client, shard_count):
    shards = client.map(load_shard, range(shard_count))
    client.register_plugin(Objective(value_and_grad(negative_log_likelihood)))

    def total(weights):
        parts = [client.submit(on_shard, weights, shard, pure=False) for shard in shards]
        values, gradients = zip(*client.gather(parts), strict=True)
        return sum(values), sum(gradients)

    return minimize(total, np.zeros(len(TRUE_WEIGHTS)), jac=True, method="L-BFGS-B")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scheduler", nargs="?", help="its address; by default a local cluster is started")
    parser.add_argument("--shards", type=int, default=6)
    options = parser.parse_args()

    if options.scheduler:
        with Client(options.scheduler) as client:
            result = fit(client, options.shards)
    else:
        local = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
        with local, Client(local) as client:
            result = fit(client, options.shards)
    if not result.success:
        raise SystemExit(f"the fit did not converge: {result.message}")
    print("weights:", *(f"{weight:.6f}" for weight in result.x))
    print(f"after {result.nfev} evaluations on {options.shards} shards")


if __name__ == "__main__":
    main()
