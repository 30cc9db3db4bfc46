"""`stop_gradient` of a container is that container. A program that could tell otherwise is refused."""

import copy
import types

import pytest
from support.indirection import indirectly

from s2sgrad import GradientTape, TransformError, function, grad, jvp, stop_gradient, value_and_grad


def listed(x, depth):
    return [x, 2 * x] if depth == 0 else indirectly(listed, x, depth - 1)


def doubled(items, depth):
    if depth:
        return indirectly(doubled, items, depth - 1)
    items[0] = 2 * items[0]
    return None


def doubled_and_read(items, other, depth):
    if depth:
        return indirectly(doubled_and_read, items, other, depth - 1)
    items[0] = 2 * items[0]
    return other[0]


def stopped_far_away(items, depth):
    return stop_gradient(items) if depth == 0 else indirectly(stopped_far_away, items, depth - 1)


def grows_after_the_cut(x):
    items = [x]
    stopped = stop_gradient(items)
    items.append(x)
    return sum(stopped) * x


def keeps_every_cut(x):
    items, history = [], []
    for _ in range(20):
        items.append(x)
        history.append(stop_gradient(items))
    return len(history[0]) * x


def stops_a_copy(x):
    items = [x]
    stopped = stop_gradient(copy.deepcopy(items))
    items.append(x)
    return sum(stopped) * x


def stops_again_on_each_trip(x):
    items, total = [], 0.0
    for _ in range(20):
        items.append(x)
        total += sum(stop_gradient(items)) * x
    return total


def stops_a_new_container_on_each_trip(x):
    before = {"h": x}
    for _ in range(20):
        after = {}
        after["h"] = before["h"] + x
        before = stop_gradient(after)
    return after["h"]


def replaces_an_attribute(x):
    model = types.SimpleNamespace(w=x)
    target = stop_gradient(model)
    model.w = 2 * model.w
    return target.w * model.w


def replaces_another_attribute(x):
    model = types.SimpleNamespace(w=x, steps=0)
    target = stop_gradient(model)
    model.steps += 1
    return target.w * model.w * model.steps


def changes_what_a_call_made(x):
    items = listed(x, 2)
    stopped = stop_gradient(items)
    items[0] = 3 * x
    return stopped[0] * x


def changes_another_item_of_what_a_call_made(x):
    items = listed(x, 2)
    stopped = stop_gradient(items)
    items[0] = 3 * x
    return stopped[1] * items[0]


def lets_a_call_change_it(x):
    items = [x, x]
    stopped = stop_gradient(items)
    doubled(items, 2)
    return stopped[0] * x


def lets_a_call_change_it_afterwards(x):
    items = [x, x]
    first = stop_gradient(items)[0]
    doubled(items, 2)
    return first * items[0]


def lets_a_call_change_and_read_it(x):
    items = [x, x]
    return doubled_and_read(items, stop_gradient(items), 2) * x


def changes_what_a_call_stopped(x):
    items = [x, x]
    stopped = stopped_far_away(items, 2)
    items[0] = 3 * x
    return stopped[0] * x


def keeps_what_a_call_stopped(x):
    items = [x, x]
    return stopped_far_away(items, 2)[0] * items[1]


def stops_a_number_that_a_call_made(x):
    first = stop_gradient(listed(x, 2)[1])
    return listed(x, 2)[0] * first


def on_a_tape(f):
    @function
    def slope(x):
        with GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        return tape.gradient(y, x)

    return slope


def forwards(f):
    return lambda x: jvp(f)(x, tangents=1.0)[1]


@pytest.mark.parametrize("slope_of", [grad, forwards, on_a_tape, lambda f: grad(grad(f))])
@pytest.mark.parametrize(
    ("f", "shown"),
    [
        (grows_after_the_cut, "sum(stopped)"),
        (keeps_every_cut, "len(history[0])"),
        (replaces_an_attribute, "target.w * model.w"),
        (changes_what_a_call_made, "stopped[0] * x"),
        (lets_a_call_change_it, "stopped[0] * x"),
        (lets_a_call_change_and_read_it, "doubled_and_read(items"),
        (changes_what_a_call_stopped, "changes after a call has returned"),
    ],
)
def test_a_stopped_container_may_not_fall_behind_its_original(f, shown, slope_of):
    with pytest.raises(TransformError, match="what `stop_gradient` made of") as caught:
        slope_of(f)(2.0)
    assert shown in str(caught.value)


def test_a_stopped_copy_keeps_the_old_contents():
    assert value_and_grad(stops_a_copy)(2.0) == (4.0, 2.0)


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (stops_again_on_each_trip, 420.0),
        (stops_a_new_container_on_each_trip, 1.0),
        (replaces_another_attribute, 2.0),
        (changes_another_item_of_what_a_call_made, 12.0),
        (lets_a_call_change_it_afterwards, 4.0),
        (keeps_what_a_call_stopped, 2.0),
        (stops_a_number_that_a_call_made, 4.0),
    ],
)
def test_a_container_may_change_where_its_stopped_form_cannot_tell(f, slope):
    assert value_and_grad(f)(2.0) == jvp(f)(2.0, tangents=1.0) == (f(2.0), slope)
    assert on_a_tape(f)(2.0) == slope
    assert grad(grad(f), unconnected_gradients="zero")(2.0) == 0


def test_a_container_that_only_the_outer_derivative_follows_may_not_fall_behind_either():
    with pytest.raises(TransformError, match="what `stop_gradient` made of"):
        grad(lambda x: grad(lambda y, x: y * grows_after_the_cut(x))(1.0, x))(2.0)


class Settings:
    gain = 1.5


def test_an_attribute_of_a_class_may_be_stopped_after_a_run_time_call():
    def f(x, depth):
        items = [x, x]
        doubled(items, depth)
        items[1] = stop_gradient(Settings.gain)
        return items[0] * items[1]

    assert grad(f)(1.0, 2) == 3.0
