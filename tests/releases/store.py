"""Write what users may store, for the tests of all later releases. Run it once, with the release installed:

PYTHONPATH=tests python tests/releases/store.py tests/releases/COMMIT CHECKOUT_OF_THE_RELEASE
"""

import pickle
import re
import sys
from pathlib import Path

import cloudpickle
import numpy as np
from support import stored_model as model

import s2sgrad
from s2sgrad import GradientTape, check_grad, function, grad, stop_gradient

folder, checkout = map(Path, sys.argv[1:])


def of_a_script(x):
    return np.sum(grad(model.cubes)(x) * stop_gradient(x))


@function
def taped_in_a_script(x):
    with GradientTape() as tape:
        tape.watch(x)
        y = np.sum(x * x)
    return tape.gradient(y, x)


def using_the_public_names(x):
    check_grad(model.cubes, x)
    return function(model.step)(model.Line(), x)


def by_name():
    transforms = ("grad", "value_and_grad", "vjp", "jvp", "jacobian", "hessian", "hvp")
    return {
        **{name: getattr(s2sgrad, name)(model.cubes) for name in transforms},
        "options": grad(model.with_aux, wrt={"x": 0, "unused": "unused"}, unconnected_gradients="zero", has_aux=True),
        "second": grad(grad(model.cubes)),
        "numba": grad(model.cubes, backend="numba"),
        "decorated": model.decorated,
        "function": function(model.step),
        "line": model.Line(),
        "zero": s2sgrad.UnconnectedGradients.ZERO,
    }


(folder / "by_name.pickle").write_bytes(pickle.dumps(by_name()))
by_value = {"script": grad(of_a_script), "taped": taped_in_a_script, "names": using_the_public_names}
(folder / f"by_value.{sys.implementation.cache_tag}.pickle").write_bytes(cloudpickle.dumps(by_value))

grad(model.cubes).export(folder / "export.py", example_args=(model.X,))
(folder / "export.py").rename(folder / "export.txt")  # as data, which no formatter touches

(folder / "manual").mkdir(exist_ok=True)
for page in [checkout / "README.md", *checkout.glob("docs/*.md")]:
    blocks = re.findall(r"(?ms)^```.*?\n.*?^```\n", page.read_text())
    if "```python\n" in "".join(blocks) and page.stem != "architecture":  # that page shows what may change
        (folder / "manual" / page.name).write_text("".join(each for each in blocks if "excerpt" not in each[:20]))
