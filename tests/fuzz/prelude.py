"""What every random program finds among its globals. Each copy of a program runs this file afresh."""

import enum

gain = 1.0
settings = {"scale": 1.0}


class Box:
    def __init__(self, w, v):
        self.w = w
        self.v = v

    def energy(self, z):
        return self.w * z + self.v[1]

    def push(self, z):
        self.v[0] = self.w * z
        self.w = z

    @property
    def head(self):
        return self.v[:2]


class Link:
    def __init__(self, weight, rest):
        self.weight, self.rest = weight, rest


class Branch:
    def __init__(self, weight, children):
        self.weight, self.children = weight, children

    def total(self, z):
        total = self.weight * z
        for child in self.children:
            total = total + child.total(0.5 * z) * self.weight
        return total

    def grow(self, z):
        self.weight = self.weight * z
        for child in self.children:
            child.grow(0.5 * z)

    def heaviest(self, z):
        return self.weight * z + max((child.heaviest(0.5 * z) for child in self.children), default=0.0)


class Square:
    def __init__(self, size):
        self.size = size

    def area(self, z):
        return self.size * self.size * z

    def __call__(self, z):
        self.size = 0.5 * self.size + z
        return self.size


class Ring(Square):
    def area(self, z):
        return super().area(z) - z * z


class Leaf:
    __match_args__ = ("position",)

    def __init__(self, position):
        self.position = position

    def value(self, items):
        return items[self.position]


class Mean:
    __match_args__ = ("left", "right")

    def __init__(self, left, right):
        self.left, self.right, self.position = left, right, 0

    def value(self, items):
        return 0.5 * (self.left.value(items) + self.right.value(items))


class Product(Mean):
    def value(self, items):
        return self.left.value(items) * self.right.value(items)


class Flags:
    def __init__(self):
        self.on = False
        self.level = 1


class classproperty:
    def __init__(self, getter):
        self.getter = getter

    def __get__(self, instance, owner):
        return self.getter(owner)


class Base:
    rate = 1.0
    shared = 0.5

    @classproperty
    def step(cls):
        return cls.rate / 2

    @classmethod
    def faster(cls, z):
        return cls.rate * z


class Child(Base):
    pass


class Material(enum.Enum):
    STEEL = 1.5
    WOOD = 0.5

    @property
    def stiffness(self):
        return settings["scale"] * self.value


Level = enum.IntEnum("Level", ["NONE", "LOW", "HIGH", "FULL"], start=0)


class Squaring(float):
    def __mul__(self, other):
        return other * other + self.real

    __rmul__ = __mul__


class Doubling(dict):
    def __getitem__(self, key):
        return 2 * dict.__getitem__(self, key)


class Stepping:
    """A context manager that advances a generator on the way in and on the way out."""

    def __init__(self, steps):
        self.steps = steps

    def __enter__(self):
        next(self.steps)

    def __exit__(self, *error):
        next(self.steps)


def disturb(step):
    global gain
    events.append(step)  # noqa: F821
    gain = Base.rate = 0.5 + step / 4


def disturb_through(namespace, step):
    namespace["events"].append(step)
    namespace["gain"] = namespace["Base"].rate = 0.5 + step / 4


def checked(z):
    if z > 0.3:
        raise ValueError("too large")
    return z * z


def each_scaled(items, z):
    for item in items:
        yield item * z


def weight_of(link):
    total = 0.0
    while link is not None:
        total, link = 0.5 * total + link.weight, link.rest
    return total


def blend(first, second):
    return first * second + first


def halving(items, z, depth):
    if depth == 0:
        return items[0] * z
    return z * halving(items, 0.5 * z, depth - 1) + halving(items[1:], z, depth - 1)


def rising(items, z, depth):
    return z if depth == 0 else items[depth] * falling(items, z + 0.5, depth - 1) + z


def falling(items, z, depth):
    if depth % 2:
        extra = z * items[0]
    inner = rising(items, 0.5 * z, depth)
    return inner * extra if depth % 2 else inner - z


def matched(formula, items):
    match formula:
        case Product(left, right) | Mean(right, left):
            return matched(left, items) * 0.5 + matched(right, items)
        case Leaf(position):
            return items[position] ** 2


def by_sign(z):
    if z < 0:
        return z * z
    elif z >= 0:
        return 0.5 * z


def smoothed(items, times):
    return items if times == 0 else smoothed(0.5 * (items + items[::-1] * items), times - 1)


def scaled(z, by=0.5, *, shift=0.0):
    return z * (z * by + shift)


def squared(z):
    return z * z


def damper(damping):
    return lambda z: z * damping


damped = damper(0.5)
activation = squared
