"""Write random programs that are smooth between their branches and always end.

Every expression has a kind, which fixes its shape, so any two of a kind can stand in for each other:

    s  a float              v  an array of 4          h  an array of 2        m  an array of 2 by 2
    i  an int in range(4)   l  a list of 2+ floats    r  a list of 2+ `v`     t  a tuple of `s` and `v`
    o  a `Box`              d  a dict of floats under "p" and "q", and a `v` under "v"
    b  a list of 2 `Box`    w  an array whose length varies           f  a function from `s` to `s`
    u  either `s` or `v`    q  a list of 2+ `u`                       n  either `s` or `None`
"""

import re

PRELUDE = """\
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


def checked(z):
    if z > 0.3:
        raise ValueError("too large")
    return z * z


def each_scaled(items, z):
    for item in items:
        yield item * z
"""

# `{s}` is any expression of that kind, and `{S}` one that names something which exists already.
# `{c}` is a condition, `{k}` a float literal, `{j}` an index into two items, and `{+}` an arithmetic operator.
EXPRESSIONS = {
    "s": [
        *["({s} {+} {s})"] * 6,
        *["{V}[{i}]"] * 3,
        *("np.sin({s})", "math.tanh({s})", "(-{s})", "({s} / (2.0 + np.cos({s})))", "({S} ** 2)", "float({s})"),
        *("np.sum({v})", "{h}.sum()", "np.mean({m})", "({v} @ {v})", "np.dot({h}, {h})", "{M}[{j}, {j}]", "{H}[{j}]"),
        *("({s} if {c} else {s})", "max({s}, {s})", "min({s}, {s})", "stop_gradient({s})", "({s} * {i})", "{k}"),
        *("{L}[{j}]", "{L}[-1]", "sum({l})", "sum(e * {S} for e in {L})", "{D}[{key}]", "{D}.get('z', {s})"),
        *("{T}[0]", "{O}.w", "{O}.energy({s})", "{F}({s})", "{F}({s})", "{M}[{j}][{j}]"),
        *("np.sum({u})", "np.sum({U})", "{W}[-1]", "{w}.sum()", "({s} if {N} is None else {first})", "1"),
        *("sum(each_scaled({L}, {s}))", "sum(map({F}, {L}[:2]))", "sorted({L})[0]"),
        *("stop_gradient({L})[{j}]", "stop_gradient({O}).w", "stop_gradient({D})['v'][{i}]"),
        *("checked({s})", "[{F}, {f}][{j}]({s})", "[lambda: e * {S} for e in {H}][0]()", "({s}, {s})[{j}]"),
        *("sum(np.sum(e) for e in {D}.values())", "max({l})", "[{l}, {L}][{j}][{j}]", "getattr({O}, 'w')"),
    ],
    "v": [
        *["({v} {+} {v})", "({v} {+} {s})", "({s} * {v})"] * 2,
        *("np.tanh({v})", "{V}.copy()", "{V}[::-1]", "{V}[:]", "{M}.reshape(4)", "{M}.ravel()", "{M}.T.ravel()"),
        *("({V} if {c} else {V})", "({v} if {c} else {v})", "np.zeros(4)", "np.ones(4)", "np.zeros_like({V})"),
        *("np.array([{s}, {s}, {k}, {S}])", "np.concatenate([{h}, {h}])", "{V}[[0, 2, 2, 1]]", "np.cumsum({v})"),
        *("np.where({V} > 0.1, {v}, {v})", "(stop_gradient({v}) * {v})", "np.asarray({V})"),
        *("{R}[{j}]", "{R}[-1]", "{D}['v']", "{T}[1]", "{O}.v") * 2,
        *("({U} * {v})", "({V} + {u})", "({W}[:1] * {v})", "({m} * {M}[:, :1]).ravel()"),
    ],
    "h": [
        *("{V}[:2]", "{V}[2:]", "{V}[1:3]", "{V}[::2]", "{V}[{j}::2]", "{M}[{j}]", "{M}[:, {j}]", "{H}[::-1]"),
        *("({h} {+} {h})", "({h} * {s})", "({m} @ {h})", "{m}.sum(axis=0)", "{V}[[3, 0]]", "{O}.head"),
        *("np.array({L}[:2])", "({H} if {c} else {H})"),
    ],
    "m": [
        *["{v}.reshape(2, 2)"] * 2,
        *("{M}.T", "({m} {+} {m})", "({m} * {h})", "({m} @ {m})", "np.outer({h}, {h})", "np.stack([{h}, {h}])"),
    ],
    "i": ["0", "1", "2", "3", "(({I} + 1) % 4)", "(3 - {I})", "(1 if {c} else 2)"],
    "l": [
        *["[{s}, {s}]"] * 3,
        *("[{s}, {s}, {s}]", "[{s}] * 2", "list({L})", "{L}[::-1]", "({L} + [{s}])", "[e * {S} for e in {L}]"),
        *("[np.sin(e) for e in {V}]", "({L} if {c} else {l})"),
    ],
    "r": [*["[{v}, {v}]"] * 3, "[{V}] * 2", "[e * {S} for e in {R}]", "list({R})", "({R} if {c} else {r})"],
    "t": [*["({s}, {v})"] * 3, "({T} if {c} else {t})"],
    "d": [*["{'p': {s}, 'q': {s}, 'v': {v}}"] * 3, "dict({D})", "{**{D}, 'q': {s}}", "({D} if {c} else {d})"],
    "o": [*["Box({s}, {v})"] * 3, "({O} if {c} else {o})", *["{B}[{j}]"] * 3],
    "b": ["[{o}, {o}]", "[Box(e, {v}) for e in {H}]"],
    "u": ["{s}", "{v}", "({s} if {c} else {v})", "({u} {+} {u})", "np.sin({U})", "({U} * {s})", *["{Q}[{j}]"] * 2],
    "q": ["[{u}, {u}]", "[{s}, {v}]", "[{s}] * 2"],
    "n": ["None", "({s} if {c} else None)"],
    "w": [
        "{V}[{i}:]",
        "{V}[: {i} + 1]",
        "({w} * {s})",
        "np.sin({w})",
        "np.concatenate([{w}, {h}])",
        "{W}[::-1]",
        "{h}",
    ],
    "f": ["(lambda z: z * {S})", "(lambda z: z + {V}[{j}])", "(lambda z, w={S}: w * z)", "np.sin", "{O}.energy"],
    "c": [
        *["{S} > {k}", "{s} < {s}", "{I} > 1", "{I} % 2 == 0", "{V}[{j}] > 0.0"] * 2,
        *("({c} and {c})", "({c} or {c})", "(not {c})"),
    ],
}
LITERALS = {
    "s": "{k}",
    "v": "np.full(4, {k})",
    "h": "{V}[1:3]",
    "m": "{V}.reshape(2, 2)",
    "i": "{j}",
    "l": "[{S}, {S}]",
    "r": "[{V}, {V}]",
    "t": "({S}, {V})",
    "d": "{'p': {S}, 'q': {S}, 'v': {V}}",
    "o": "Box({S}, {V})",
    "f": "np.sin",
    "b": "[{O}, {O}]",
    "u": "{S}",
    "q": "[{S}, {V}]",
    "n": "({S} if {I} > 1 else None)",
    "w": "{V}[{I}:]",
    "c": "{S} > {k}",
}
WORDS = {
    "k": ["0.5", "-0.3", "0.7", "1.2", "-0.8", "0.25"],
    "+": ["+", "-", "*", "*"],
    "=": ["=", "=", "+=", "-=", "*="],
    "+=": ["+=", "-=", "*="],
    "j": ["0", "1", "0", "1", "{I} % 2"],
    "key": ["'p'", "'q'", "'p'", "'q'", "('p' if {c} else 'q')"],
}
# `{!s}` is a variable of that kind that may be assigned. A statement is used only if its variables exist.
STATEMENTS = [
    *["{!s} {=} {s}", "{!v} {=} {v}", "{V}[{i}] {=} {s}"] * 4,
    *("{!v} {+=} {s}", "{!h} {=} {h}", "{!m} {=} {m}", "{!s}, {!s} = {s}, {s}", "{!v}, {!v} = {V}, {V}"),
    *("{V}[:] {=} {v}", "{V}[1:3] {=} {h}", "{V}[::2] {=} {s}", "{V}[1:] {=} {V}[:-1]", "{V}[[0, 3]] {=} {h}"),
    *("{V}[[1, 1]] = {h}", "{V}[{V} > 0.2] {=} {s}", "{V}[0], {V}[{i}] = {V}[{i}], {s}", "{H}[{j}] {=} {s}"),
    *("{!h}[:] {=} {h}", "{M}[{j}, {j}] {=} {s}", "{M}[{j}] {=} {h}", "{!m}[:, {j}] {=} {h}"),
    *("np.add.at({V}, [0, 0], {h})", "np.multiply({v}, {s}, out={V})", "{V}.fill({s})", "events.append({i})"),
    *("{!l}[{j}] {=} {s}", "{!l}[-1] {=} {s}", "{!l}.append({s})", "{!l}.reverse()", "{!l} = {l}") * 2,
    *("{!l}.insert(0, {s})", "{!l} += [{s}]", "if len({!l}) > 2: {V}[{i}] = {first}.pop()"),
    *("{!r}[{j}] {=} {v}", "{!r}.append({v})", "{!r}[{j}][{i}] {=} {s}", "{!r} = {r}") * 2,
    *("{!d}[{key}] {=} {s}", "{!d}['v'] {=} {v}", "{!d}['z'] = {s}", "{!d} = {d}", "{!d}.update(p={s})") * 2,
    *("{!o}.w {=} {s}", "{!o}.v {=} {v}", "{!o}.v[{i}] {=} {s}", "{!o}.push({s})", "{!o} = {o}") * 2,
    *("{!s}, {!v} = {t}", "{!t} = {t}", "{!i} = {i}", "{!f} = {f}"),
    *("{!u} {=} {u}", "{!u} {+=} {v}", "{V}[:] {=} {U}", "{!q}[{j}] {=} {u}", "{!q}.append({u})", "{!n} = {s}") * 3,
    *("{!w} = {w}", "{!w} {+=} {s}", "{!w}[-1] {=} {s}", "{!b}[{j}] = {o}", "{!b}[{j}].w {=} {s}", "{!n} = {n}") * 3,
    *("store[{i}] {=} {s}", "{!s} {+=} store[{i}]", "{!d}.pop('z', None)", "{!l}[:2] = {s}, {s}"),
    *("{!s}, *{!l} = {v}", "{!h}, {!h} = {M}", "{!l}.extend({h})", "{!r}.reverse()", "{!l}.sort()", "{V}.sort()"),
    *("{!o}.w, {!o}.w = {s}, {O}.w", "{!r}[0], {first}[1] = {first}[1], {first}[0]", "{!v} = {!v} = {v}"),
]
LOOPS = [
    *[("range({I})", "i")] * 3,
    *(("range(2)", "i"), ("range(3, 0, -1)", "i"), ("{V}", "s")),
    *(("{L}[:3]", "s"), ("{R}[:2]", "v"), ("{M}", "h")),
    *(("enumerate({V})", "is"), ("zip({H}, {L})", "ss")),
    ("({V}, {V})", "v"),
    *(("{B}", "o"), ("each_scaled({H}, {S})", "s"), ("reversed({Q}[:3])", "u")),
    ("list({D}.values())", "u"),
]
_HOLE = re.compile(r"\{(!?[a-zA-Z]|key|first|\+?=|\+)\}")


class Scope:
    """What a block can see: the kind of each variable, and the functions that it may call."""

    def __init__(self, kinds, fixed=(), helpers=(), returns="s", in_loop=False):
        self.kinds, self.fixed, self.helpers = dict(kinds), set(fixed), list(helpers)
        self.returns, self.in_loop = returns, in_loop

    def inner(self, kinds=(), **changes):
        return Scope(**{**vars(self), "kinds": self.kinds | dict(kinds), **changes})

    def names(self, kind, assignable=False):
        return [name for name, own in self.kinds.items() if own == kind and not (assignable and name in self.fixed)]


class Writer:
    """Each program keeps to a few kinds and templates, so that those few meet each other often."""

    def __init__(self, random):
        self.random, self.count, self.budget = random, 0, 0
        self.kinds = random.sample("ssvvvhhmllrrtdooffbuuuqqnw", 3)
        self.favoured = {}

    def is_favoured(self, template):
        return self.favoured.setdefault(template, self.chance(0.3))

    def fresh(self, kind):
        self.count += 1
        return f"{kind}{self.count}"

    def chance(self, probability):
        return self.random.random() < probability

    def fill(self, template, scope, depth):
        named = []

        def hole(match):
            word = match[1]
            if word in WORDS:
                return self.fill(self.random.choice(WORDS[word]), scope, 0)
            if word == "first":
                return named[0]
            if word[0] == "!":
                named.append(self.random.choice(scope.names(word[1], assignable=True)))
            elif word.isupper():
                named.append(self.existing(word.lower(), scope))
            else:
                return self.expression(word, scope, depth)
            return named[-1]

        return _HOLE.sub(hole, template)

    def existing(self, kind, scope):
        names = scope.names(kind)
        if names:
            return self.random.choice(names + names[-2:])
        return self.random.choice("0123") if kind == "i" else self.fill(LITERALS[kind], scope, 0)

    def usable(self, templates, scope):
        """Most often, a template for which no container has to be made on the spot."""
        while True:
            template = self.random.choice(templates)
            if not (self.is_favoured(template) or self.chance(0.1)):
                continue
            if all(scope.names(kind, assignable=True) for kind in re.findall(r"\{!(\w)\}", template)) and (
                all(scope.names(kind.lower()) for kind in re.findall(r"\{([LRTDOFMBUQNW])\}", template))
                or self.chance(0.1)
            ):
                return template

    def expression(self, kind, scope, depth):
        if kind != "c" and (depth <= 0 or (scope.names(kind) and self.chance(0.3))):
            return self.existing(kind, scope)
        helpers = [helper for helper in scope.helpers if helper[2] == kind]
        if helpers and self.chance(0.3):
            return self.call(self.random.choice(helpers), scope, depth - 1)
        return self.fill(self.usable(EXPRESSIONS[kind], scope) if depth >= 0 else LITERALS[kind], scope, depth - 1)

    def call(self, helper, scope, depth):
        name, kinds, _ = helper
        return f"{name}({', '.join(self.expression(kind, scope, depth) for kind in kinds)})"

    def block(self, scope, most=2):
        lines = self.statement(scope)
        for _ in range(self.random.randrange(most)):
            lines += self.statement(scope) if self.budget > 0 else []
        return indented(lines)

    def statement(self, scope):
        self.budget -= 1
        simple = [self.simple] * 9 + [self.definition] * 4 + [self.leave] + [self.invocation] * 2 * bool(scope.helpers)
        compound = [self.branch] * 3 + [self.for_loop] * 3 + [self.while_loop, self.attempt, self.closure]
        return self.random.choice(simple + [self.leave] * 2 * scope.in_loop + compound * (self.budget > 0))(scope)

    def simple(self, scope):
        if not scope.names("s") and not scope.names("v"):
            return self.definition(scope)
        return [self.fill(self.usable(STATEMENTS, scope), scope, self.random.choice([0, 1, 1, 2]))]

    def definition(self, scope):
        kind = self.random.choice(["v", *self.kinds])
        name = self.fresh(kind)
        first, second = (f"{name} = {self.expression(kind, scope, self.random.choice([1, 1, 2]))}" for _ in range(2))
        lines = (
            [first] if self.chance(0.85) else [self.fill("if {c}:", scope, 0), f"    {first}", "else:", f"    {second}"]
        )
        scope.kinds[name] = kind
        return lines

    def invocation(self, scope):
        helper = self.random.choice(scope.helpers)
        name, call = self.fresh(helper[2]), self.call(helper, scope, self.random.randrange(2))
        scope.kinds[name] = helper[2]
        return [f"{name} = {call}"]

    def leave(self, scope):
        ways = [f"return {self.expression(scope.returns, scope, 1)}"] * 3 + ["raise ValueError"]
        ways += ["break", "continue"] * 5 * scope.in_loop
        return [self.fill("if {c}:", scope, 0), f"    {self.random.choice(ways)}"]

    def branch(self, scope):
        lines = [self.fill("if {c}:", scope, 1), *self.block(scope.inner())]
        if self.chance(0.15):
            lines += [self.fill("elif {c}:", scope, 0), *self.block(scope.inner())]
        return lines + (["else:", *self.block(scope.inner())] if self.chance(0.5) else [])

    def loop_items(self):
        return self.random.choice(LOOPS)

    def for_loop(self, scope):
        items, kinds = self.loop_items()
        names = {self.fresh(kind): kind for kind in kinds}
        lines = [
            self.fill(f"for {', '.join(names)} in {items}:", scope, 0),
            *self.block(scope.inner(names, in_loop=True), 3),
        ]
        return lines + (["else:", *self.block(scope.inner(), 1)] if self.chance(0.1) else [])

    def while_loop(self, scope):
        n = self.fresh("i")
        test = self.fill(self.random.choice([f"{n} < {{I}}", f"{n} < 3 and {{c}}", "True"]), scope, 0)
        end = [f"    if {n} > 1:", "        break"] if test == "True" else []
        body = self.block(scope.inner({n: "i"}, fixed=scope.fixed | {n}, in_loop=True), 3)
        return [f"{n} = 0", f"while {test}:", *end, f"    {n} += 1", *body]

    def attempt(self, scope):
        body = self.block(scope.inner()) if self.chance(0.6) else []
        risks = ["if {c}: raise ValueError", "{V}[{i}] {=} checked({s})", "{V}[{I} + 2] {=} {s}", "{V}[0] = {L}[{I}]"]
        if scope.helpers:
            body += indented(self.invocation(scope.inner()))
        body += ["    " + self.fill(self.random.choice(risks), scope, 1), *self.block(scope.inner(), 1)]
        lines = ["try:", *body, "except (ValueError, IndexError):", *self.block(scope.inner(), 1)]
        if self.chance(0.2):
            lines += [self.random.choice(["else:", "finally:"]), *indented(self.simple(scope))]
        return lines

    def closure(self, scope):
        name, z = self.fresh("g"), self.fresh("s")
        shared = [each for each in scope.kinds if each not in scope.fixed and self.chance(0.25)]
        inner = scope.inner({z: "s"}, fixed=set(scope.kinds) - set(shared), returns="s", in_loop=False)
        lines = [f"def {name}({z}):", *([f"    nonlocal {', '.join(shared)}"] if shared else [])]
        lines += self.block(inner) if self.chance(0.7) else []
        scope.helpers.append((name, "s", "s"))
        return [*lines, f"    return {self.expression('s', inner, 2)}"]

    def helper(self, helpers):
        name, returns = self.fresh("helper"), self.random.choice(["s", "v", *self.kinds])
        params = {
            self.fresh(kind): kind for kind in ("s", *self.random.sample(["v", *self.kinds], self.random.randint(1, 2)))
        }
        scope, lines, self.budget = Scope(params, helpers=helpers, returns=returns), [], 2
        if self.chance(0.4):
            depth, result = self.fresh("i"), self.fresh(returns)
            lines += [f"    if {depth} <= 0:", f"        return {self.expression(returns, scope, 1)}"]
            lines += self.block(scope, 1) if self.chance(0.5) else []
            args = [self.expression(kind, scope, 1) for kind in params.values()]
            lines.append(f"    {result} = {name}({', '.join(args)}, {depth} - 1)")
            params[depth], scope.kinds[result] = "i", returns
        lines += self.block(scope)
        lines = [f"def {name}({', '.join(params)}):", *lines, f"    return {self.expression(returns, scope, 1)}"]
        return (name, list(params.values()), returns), lines

    def result(self, scope):
        """Reads several variables, so that most of what the program did matters."""
        readings = {
            **{"s": "{}", "v": "{0}[1] * {0}.sum()", "h": "{0}[0] * {0}[1]", "m": "{0}[0] @ {0}[:, 1]"},
            **{"l": "{0}[0] * sum({0})", "r": "{0}[0] @ {0}[-1]", "t": "{0}[0] * {0}[1][2]", "f": "{}(0.5)"},
            **{
                "d": "{0}['p'] * {0}['v'][0] + {0}['q']",
                "o": "{0}.w * {0}.v.sum()",
                "n": "(0.5 if {0} is None else {0})",
            },
            **{
                "u": "np.sum({0} * {0})",
                "q": "np.sum({0}[0] * {0}[-1])",
                "w": "{0} @ {0}",
                "b": "{0}[0].energy({0}[1].w)",
            },
        }
        names = [name for name, kind in scope.kinds.items() if kind != "i"]
        chosen = self.random.sample(names, min(len(names), self.random.randint(1, 4)))
        total = " + ".join(readings[scope.kinds[name]].format(name) for name in chosen)
        return self.fill({"s": total, "v": f"{{v}} * ({total})", "t": f"({total}, {{v}})"}[scope.returns], scope, 1)

    def program(self):
        helpers, lines = [], []
        for _ in range(self.random.choice([0, 0, 0, 1, 1, 2])):
            helper, text = self.helper(helpers)
            helpers.append(helper)
            lines += text
        extra = [kind for kind in ("s", "v", *self.kinds) if kind in "svmlrtdobq" and self.chance(0.4)]
        kinds = ["s", "v", *extra, "i"]
        params = {self.fresh(kind): kind for kind in kinds}
        scope = Scope(params, helpers=helpers, returns=self.random.choice("sssssvt"))
        lines.append(f"def f({', '.join(params)}):")
        self.budget = self.random.randint(2, 7)
        for _ in range(self.random.randrange(3)):
            lines += indented(self.definition(scope))
        while self.budget > 0:
            lines += indented(self.statement(scope))
        if helpers:
            lines += indented(self.invocation(scope))
        result = self.expression(scope.returns, scope, 1) if self.chance(0.1) else self.result(scope)
        return "\n".join([*lines, f"    return {result}", ""])


class LoopWriter(Writer):
    """Keeps to loops over numbers and arrays, which a native back end can compile."""

    def __init__(self, random):
        super().__init__(random)
        self.kinds = random.sample("ssssvvhm", 3)
        self.scalar = self.chance(0.6)

    def usable(self, templates, scope):
        holes = "lrtdofbuqnwLRTDOFBUQNW" + "vhm" * self.scalar
        plain = [each for each in templates if not re.search(rf"\{{!?[{holes}]\}}|events| for |\[\[", each)]
        return super().usable(plain or templates, scope)

    def statement(self, scope):
        if scope.in_loop or self.chance(0.3):
            return super().statement(scope)
        self.budget -= 1
        return self.random.choice([self.for_loop, self.for_loop, self.while_loop])(scope)

    def loop_items(self):
        return self.random.choice([each for each in LOOPS if not re.search(r"\{[LRBQD]\}|each_scaled", each[0])])


def indented(lines):
    return [f"    {line}" for line in lines]


def write_program(random, backend="numpy"):
    """The text of a module that defines `f`. The first letter of each parameter's name is its kind."""
    return (LoopWriter if backend == "numba" and random.random() < 0.8 else Writer)(random).program()
