"""What the probes of `test_builtins.py` can name: classes of every kind, and whole programs."""

# ruff: noqa: B905, F401

import collections
import collections.abc
import copy
import dataclasses
import functools
import itertools
import math
import numbers
import operator
import sys
import traceback
import types
from collections import OrderedDict, defaultdict, deque
from pathlib import PurePosixPath

import numpy as np

COUNT, RATE, WORDS, TABLE = 2, 1.5, ["b", "a"], {"a": 2.0}
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Record:
    size: float
    name: str = "r"


class Box:
    def __init__(self, value):
        self.value = value


class Slotted:
    __slots__ = ("spare", "value")

    def __init__(self, value):
        self.value = value


class SlottedChild(Slotted):
    pass


class Quantity(Box):
    """Its comparisons give numbers, as those of a smoothed logic do."""

    def __bool__(self):
        return False

    def __float__(self):
        return float(2 * self.value)

    def __abs__(self):
        return 3 * self.value

    def __neg__(self):
        return 4 * self.value

    def __round__(self, digits=None):
        return 5 * self.value

    def __lt__(self, other):
        return 6 * self.value

    def __eq__(self, other):
        return NotImplemented

    def __radd__(self, other):
        return 7 * self.value

    def __rmul__(self, other):
        return 8 * self.value

    def __divmod__(self, other):
        return self.value, 9 * self.value

    def __pow__(self, other):
        return 10 * self.value

    def __call__(self):
        return self.value

    __hash__ = None


class Row(Box):
    """A sequence with no `__iter__`."""

    def __len__(self):
        return 2

    def __getitem__(self, index):
        if not 0 <= index < 2:
            raise IndexError(index)
        return self.value * (index + 2)


class Ring(Box):
    def __iter__(self):
        yield self.value
        yield 2 * self.value

    def __reversed__(self):
        return iter([3 * self.value])

    def __contains__(self, item):
        return 2.5


class Countdown(Box):
    def __init__(self, value):
        self.value, self.left = value, 3

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left -= 1
        return self.value * self.left


class Watched:
    """It writes down what it is asked."""

    def __init__(self, value, log):
        self.value, self.log = value, log

    @property
    def double(self):
        self.log.append("double")
        return 2 * self.value

    @property
    def triple(self):
        raise AttributeError("triple")

    def __getattr__(self, name):
        self.log.append(name)
        if name == "triple":
            return 3 * self.value
        raise AttributeError(name)

    def __len__(self):
        self.log.append("len")
        return 1


class Unready(Box):
    @property
    def absent(self):
        self.value.append("absent")
        raise AttributeError("absent")


class Counted(Box):
    """Each question changes it."""

    def __str__(self):
        self.value += 1
        return "counted"

    def __index__(self):
        self.value += 1
        return 0

    def __len__(self):
        self.value += 1
        return self.value


class Doubling(dict):
    def __getitem__(self, key):
        return 2 * dict.__getitem__(self, key)


class Halving(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value / 2)

    def __contains__(self, key):
        return key == "z"


class Forgiving(dict):
    def __missing__(self, key):
        return 3 * self["a"]


class Aliased(dict):
    def __iter__(self):
        return iter(["a"])

    def __len__(self):
        return 1


class OrderedHalving(OrderedDict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value / 2)


class Scaled(list):
    def __getitem__(self, index):
        return 2 * super().__getitem__(index)

    def __setitem__(self, index, value):
        list.__setitem__(self, index, 3 * value)


class Squares(list):
    def append(self, item):
        super().append(item * item)

    def __len__(self):
        return 1


class Backwards(list):
    def __iter__(self):
        return list.__reversed__(self)


class Leaky(deque):
    def append(self, item):
        super().append(item / 2)

    def __getitem__(self, index):
        return 2 * super().__getitem__(index)


class Mirrored(Pair):
    def __getitem__(self, index):
        return -tuple.__getitem__(self, index)


def noted(log, value):
    log.append(len(log))
    return value


def noisy(log, name, items):
    for item in items:
        log.append(name)
        yield item
    log.append(f"end of {name}")


def first_of(items, count):
    taken = []
    for item in items:
        taken.append(item)
        if len(taken) == count:
            break
    return taken


def drained(items):
    """What a loop gets before it fails, and whether it does."""
    taken = []
    try:
        for item in items:
            taken.append(item)
    except ValueError as error:
        return taken, "is" in str(error)
    return taken, None


def is_iterable(value):
    try:
        iter(value)
    except TypeError:
        return False
    return True


def matched(value):
    match value:
        case None | True:
            return 0
        case [first, *_]:
            return 1, first
        case {"a": entry}:
            return 2, entry
        case float(number):
            return 3, number
        case Box(value=inside):
            return 4, inside
    return 5


PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def tee_sees_a_later_write_to_its_list(x, log):
    items = list(x)
    first, second = itertools.tee(items)
    items[2] = 3 * x[0]
    return sum(a * b for a, b in zip(first, second))


@program
def tee_keeps_what_its_foremost_iterator_read(x, log):
    items = x.copy()
    ahead, behind = itertools.tee(items)
    head = next(ahead)
    items[:] = items * items
    return head, list(behind), list(ahead), next(ahead, None)


@program
def tee_of_a_generator_and_of_any_count(x, log):
    copies = itertools.tee((2 * item for item in x), COUNT + 1)
    next(copies[1])
    return [list(each) for each in copies]


@program
def groupby_calls_its_key_as_the_groups_are_read(x, log):
    sums = []
    for label, group in itertools.groupby(x, lambda item: noted(log, item > 0)):
        log.append(-1)
        sums.append((label, next(group)))
        log.append(-2)
    return sums


@program
def groupby_sees_a_write_to_its_list(x, log):
    items, total = [x[0], x[2], x[3], x[1]], 0.0
    for _, group in itertools.groupby(items, lambda item: item > 0):
        for item in group:
            total = 2 * total + item
            items[2] = -x[0] * x[2]
    return total


def dwindling(value):
    while abs(value) > 0.2:
        yield value
        value = value * -0.5


def generators_that_end_by_themselves(x):
    groups = [sum(group) for _, group in itertools.groupby(dwindling(x[2]), np.sign)]
    pairs = [*itertools.zip_longest(x, dwindling(x[1]), fillvalue=1.0), *zip(dwindling(x[0]), dwindling(x[2]))]
    return sum(groups) + sum(a * b for a, b in pairs)


@program
def groups_go_stale(x, log):
    return [(label, list(group)) for label, group in list(itertools.groupby(x, np.sign))]


@program
def groupby_of_pairs(x, log):
    pairs = zip([0, 0, 1, 1], x)
    return {label: sum(item for _, item in group) for label, group in itertools.groupby(pairs, operator.itemgetter(0))}


@program
def products_read_their_items_at_once(x, log):
    items = [x[0], x[1]]
    made = itertools.product(items, items), itertools.combinations(items, 2), itertools.permutations(items)
    items[0] = x[2]
    return list(made[0]), list(made[1]), list(made[2])


@program
def zip_longest_takes_turns(x, log):
    items = iter([*x, x[0] * x[1]])
    return list(itertools.zip_longest(items, items, fillvalue=x[2]))


@program
def zip_longest_sees_a_write(x, log):
    items, total = list(x), 0.0
    for a, b in itertools.zip_longest(items, x[:2], fillvalue=1.0):
        total += a * b
        items[3] = total
    return total


@program
def zip_takes_from_an_iterator_before_it_finds_a_list_exhausted(x, log):
    first, second = iter(x), iter(x * x)
    return list(zip(first, second, [1.0])), list(first), list(second)


@program
def strict_zip_complains_only_at_the_end(x, log):
    return first_of(zip(x, x[:3], strict=True), 2), drained(enumerate(zip(x, x[:3], strict=True)))


@program
def strict_zip_is_lazy(x, log):
    early = first_of(zip(noisy(log, "a", x), [1, 2, 3], strict=True), 1)
    return (
        early,
        drained(zip(x[:2], noisy(log, "b", x), strict=True)),
        drained(zip(noisy(log, "c", x[:1]), x, strict=True)),
    )


@program
def zip_that_is_not_strict_stops_an_endless_iterator(x, log):
    return list(zip(x, itertools.cycle([x[0], x[1]]), strict=False))


@program
def islice_skips_to_its_start_even_past_its_stop(x, log):
    items = iter(x)
    return list(itertools.islice(items, 2, 1)), list(items)


@program
def a_reversed_range_keeps_its_place(x, log):
    steps = reversed(range(4))
    return x[next(steps)], [x[step] for step in steps], list(steps), list(reversed(range(np.uint8(COUNT))))


@program
def a_reversed_list_ends_when_it_shrinks(x, log):
    items, seen = list(x), []
    for item in reversed(items):
        seen.append(item)
        del items[1:]
    return seen


@program
def views_of_a_dict_follow_it(x, log):
    table = {"a": x[0], "b": x[1]}
    values = table.values()
    before = sum(values)
    table["c"] = x[2] * x[3]
    return before, sum(values), len(values), list(reversed(table.items()))


@program
def an_iterator_over_a_view_keeps_its_place(x, log):
    values = iter({"a": x[0], "b": x[1]}.values())
    return next(values), next(values), next(values, None)


@program
def an_exhausted_iterator_stays_so(x, log):
    items = [x[0]]
    iterator = iter(items)
    first = list(iterator)
    items.append(x[1])
    return first, list(iterator)


@program
def text_does_not_consume_an_iterator(x, log):
    items = iter([1, 2, COUNT])
    return "[" in str(items), list(items)


@program
def a_sliding_window(x, log):
    window, sums = deque(maxlen=3), []
    for item in [*x, *(x * x)]:
        window.append(item)
        sums.append(window[0] * window[-1] + sum(window))
    window.appendleft(x[0] ** 3)
    return sums, window, window.maxlen, window.copy(), deque(x, 0), deque(x, maxlen=2)


@program
def a_queue_that_turns_both_ways(x, log):
    queue, total = deque([x[0], 1, x[1] * x[2]]), 0.0
    for step in range(-3, 5):
        queue.rotate(step)
        queue.appendleft(queue[1] * x[3])
        total = total / 2 + queue.pop() * queue[0]
    queue.extendleft(x)
    return total, queue.popleft(), queue


@program
def a_list_as_a_queue(x, log):
    items, total = [x[0], x[1], 2.0, x[2], x[3]], 0.0
    for step in range(-5, 5):
        item = items.pop(step)
        items.insert(2 * step + 1, item * x[0])
        total = total / 2 + items.pop(0) * items[1]
        items.append(total / 4)
    return total, items


@program
def a_queue_that_a_recursive_call_drains(x, log):
    queue = deque(x * x)
    return queue.popleft(), drain(queue, 2), queue[0]


def drain(queue, count):
    return queue.popleft() * drain(queue, count - 1) if count else 1.0


@program
def an_iterator_that_a_recursive_call_steps(x, log):
    items = iter(x * x)
    return multiply(items, 3), add_up(iter(x**3), 2), list(items)


def multiply(items, count):
    return next(items) * multiply(items, count - 1) if count else 1.0


def add_up(items, depth):
    return add_up(items, depth - 1) if depth else sum(items)


@program
def two_loops_do_not_share_an_iterator(x, log):
    table, total = {1.5: x[0]}, x[1]
    for _ in table:
        total = total * x[2]
    for _ in range(COUNT + 20):
        for key in table:
            total = total * table[key]
    return total


@program
def a_function_that_a_branch_chose_is_callable(x, log):
    scale = (lambda: x[0]) if x[0] > 0 else (lambda: x[1])
    return x[2] if callable(scale) else x[3]


@program
def a_list_is_sorted_inside_try(x, log):
    counts = [COUNT, 1]
    try:
        counts.sort()
    except ValueError:
        return x[3]
    return x[counts[0]] ** 3


@program
def an_ordered_dict_as_a_cache(x, log):
    table = OrderedDict(a=x[0], b=x[1], c=x[2])
    table.move_to_end("a")
    return table.popitem(last=False), table.popitem(), table


@program
def the_exception_is_known_to_its_handler(x, log):
    try:
        x[COUNT + 5]
    except IndexError as error:
        seen = sys.exception() is error, sys.exc_info()[0], "IndexError" in traceback.format_exc(), name_of_error()
    return seen, sys.exception()


def name_of_error():
    with np.errstate(all="ignore"):
        return type(sys.exc_info()[1]).__name__


@program
def a_new_exception_has_the_old_as_its_context(x, log):
    contexts = []
    for step in range(3):
        try:
            try:
                [1.0][step]
                raise KeyError("first")
            except IndexError:
                if step == 1:
                    raise ValueError("second")  # noqa: B904
                contexts.append(1 // (step - COUNT))
        except Exception as error:
            contexts.append((type(error), type(error.__context__)))
    return contexts


@program
def a_helper_raises_again(x, log):
    try:
        try:
            x[COUNT + 5]
        except IndexError:
            raise_again()
    except Exception as error:
        return type(error), x[0]


def raise_again():
    raise


@program
def wraps_copies_to_an_inner_function(x, log):
    def scaled(value: float, *more: "int", by: np.ndarray | None = None) -> float:
        """Its own words."""
        return x[0] * value

    @functools.wraps(scaled)
    def wrapper(value):
        return 2 * scaled(value)

    described = wrapper.__name__, wrapper.__doc__, list(scaled.__annotations__), scaled.__annotations__["return"]
    return described, wrapper(x[1]), wrapper.__wrapped__(x[2]), functools.update_wrapper(lambda: 0, matched).__name__


@program
def a_path_divided_by_text_is_a_path(x, log):
    return isinstance(PurePosixPath("a") / "b", str), isinstance(b"ab"[COUNT - 1], int)


@program
def the_sum_of_bools_counts_them(x, log):
    rising = bool(x[0] > 0)
    return (rising + bool(x[2] > 0)) * x, (x[0], x[1] ** 2)[rising], x**2 if rising is True else -x


@program
def fsum_is_exact_and_takes_infinities(x, log):
    return 1 / math.fsum([x[0], math.inf]) + x[1], math.fsum([1e100, x[0], -1e100, x[1]])


@program
def reflection_by_name(x, log):
    box = Box(x[0])
    setattr(box, "other", x[1])  # noqa: B010
    delattr(box, "value")
    return hasattr(box, "value"), vars(box)["other"], object.__new__(Box).__class__, slice(COUNT, None).start


@program
def dataclasses_are_taken_apart(x, log):
    record = dataclasses.replace(Record(x[0]), name="s")
    return (
        dataclasses.asdict(record),
        dataclasses.astuple(record),
        copy.copy(record).size,
        copy.deepcopy([record])[0].size,
    )


class Pair(tuple):
    def __new__(cls, *items):
        return tuple.__new__(cls, items)


@dataclasses.dataclass
class Reading:
    level: float
    count: int = 2


@program
def records_and_their_classes(x, log):
    reading = Reading(x[0] * x[1])
    names = frozenset(field.name for field in dataclasses.fields(reading))
    return Pair(reading.level, x[1])[0], sorted(names), dataclasses.is_dataclass(reading), sorted(locals())
