"""Derivatives travel to other processes: those of multiprocessing, and the workers of a real Dask cluster."""

import multiprocessing
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

from s2sgrad import grad, hessian, value_and_grad

EXAMPLE = Path(__file__).parents[2] / "examples" / "distributed_fit.py"

NOTEBOOK = """\
import linecache, sys

def run_cell(text):
    name = f"<cell {len(linecache.cache)}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), globals())

run_cell("import math\\nPASSWORD = 'hunter2'\\ndef helper(x):\\n    return math.sin(x)\\n")
run_cell("from s2sgrad import grad\\ndef plain(x):\\n    return 2 * helper(x)\\n")
run_cell("@grad\\ndef decorated(x):\\n    return 3 * helper(x)\\n")

import cloudpickle, distributed, pickle
assert pickle.loads(pickle.dumps(decorated)) is decorated
assert b"hunter2" not in cloudpickle.dumps((grad(plain), decorated))
with distributed.Client(sys.argv[1]) as client:
    print(*client.gather([client.submit(each, 0.0) for each in (grad(plain), decorated)]))
"""


def cubes(x):
    return np.sum(x**3)


@grad
def squares(x):
    return np.sum(x**2)


def test_multiprocessing_with_spawn():
    x = np.array([1.0, 2.0])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_allclose(pool.map(grad(cubes), [x, 2 * x]), [3 * x**2, 12 * x**2])
        assert_allclose(pool.apply(squares, (x,)), 2 * x)
        assert_allclose(pool.apply(hessian(cubes), (x,)), np.diag(6 * x))


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        yield client


def run(*command):
    return subprocess.check_output([sys.executable, *command], text=True, timeout=300)


def one_process_fit(shard_count):
    """By Newton's method, with derivatives worked out on paper."""
    shards = map(runpy.run_path(str(EXAMPLE))["load_shard"], range(shard_count))
    features, counts = map(np.concatenate, zip(*shards, strict=True))
    weights = np.zeros(features.shape[1])
    for _ in range(20):
        rate = np.exp(features @ weights)
        weights -= np.linalg.solve(features.T * rate @ features, (rate - counts) @ features)
    return weights


def weights_in(output):
    return [float(word) for word in output.splitlines()[0].split()[1:]]


def test_the_example_starts_a_cluster_and_matches_one_process():
    assert_allclose(weights_in(run(EXAMPLE, "--shards", "3")), one_process_fit(3), atol=1e-4)


def test_the_example_uses_a_scheduler_and_compiles_once_on_each_worker(client):
    def count_compilations():
        from s2sgrad.driver import pipeline

        load = pipeline.load
        os.environ["COMPILED"] = ""

        def counted(*args):
            os.environ["COMPILED"] += "+"
            return load(*args)

        pipeline.load = counted

    client.run(count_compilations)
    assert_allclose(weights_in(run(EXAMPLE, client.scheduler.address)), one_process_fit(6), atol=1e-4)
    assert list(client.run(lambda: os.environ["COMPILED"]).values()) == ["+", "+"]


def test_gradients_of_shards_add_up_to_that_of_all_the_data(client):
    def loss(w, x):
        return np.sum(np.tanh(x @ w))

    w, x = np.array([0.3, -0.2]), np.random.default_rng(0).normal(size=(9, 2))
    parts = client.gather([client.submit(value_and_grad(loss), w, shard) for shard in np.split(x, 3)])
    assert_allclose(sum(gradient for _, gradient in parts), (1 - np.tanh(x @ w) ** 2) @ x)


def test_functions_of_a_notebook_take_their_source_along(client):
    assert run("-c", NOTEBOOK, client.scheduler.address) == "2.0 3.0\n"
