"""The productions that every random program draws on: floats, arrays, containers, objects and functions.

Every expression has a kind, which fixes its shape, so any two of a kind can stand in for each other. A variable is
named by its kind and a number. `topics` adds more kinds to these:

    s  a float              v  an array of 4          h  an array of 2        m  an array of 2 by 2
    i  an int in range(4)   l  a list of 2+ floats    r  a list of 2+ `v`     t  a tuple of `s` and `v`
    o  a `Box`              d  a dict of floats under "p" and "q", and a `v` under "v"
    b  a list of 2 `Box`    w  an array whose length varies           f  a function from `s` to `s`
    u  either `s` or `v`    q  a list of 2+ `u`                       n  either `s` or `None`
    c  a condition

A production is text with holes. `{s}` is any expression of that kind, `{S}` one that names something which exists
already, and `{!s}` a variable that may be assigned. `{first}` and `{last}` repeat the first and the latest name in the
production. `WORDS` fills the rest.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True, eq=False)
class Topic:
    """Productions that belong together. Those of different topics fill each other's holes."""

    name: str
    expressions: dict[str, list[str]] = field(default_factory=dict)
    statements: list[str] = field(default_factory=list)
    loops: list[tuple[str, str]] = field(default_factory=list)
    """What a `for` loop runs over, and the kinds of its variables."""
    managers: list[str] = field(default_factory=list)
    """What a `with` statement enters."""
    literals: dict[str, str] = field(default_factory=dict)
    """The simplest expression of each kind. A kind that has none is used only where a variable holds it."""
    readings: dict[str, str] = field(default_factory=dict)
    """A float that depends on all of a variable of each kind."""
    parameters: tuple[str, ...] = ()
    """The kinds that `f` may be given."""
    variables: tuple[str, ...] = ()
    """The kinds that `f` may make for itself."""


WORDS = {
    "k": ["0.5", "-0.3", "0.7", "1.2", "-0.8", "0.25"],
    "+": ["+", "-", "*", "*"],
    "=": ["=", "=", "+=", "-=", "*="],
    "+=": ["+=", "-=", "*="],
    "j": ["0", "1", "0", "1", "{I} % 2"],
    "key": ["'p'", "'q'", "'p'", "'q'", "('p' if {c} else 'q')"],
}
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
        *["{S} > {k}", "{s} < {V}[{j}]", "{I} > 1", "{I} % 2 == 0", "{V}[{j}] > 0.0"] * 2,
        *("{s} < {s}", "({c} and {c})", "({c} or {c})", "(not {c})"),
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
    *(("enumerate({V})", "i s"), ("zip({H}, {L})", "s s")),
    ("({V}, {V})", "v"),
    *(("{B}", "o"), ("each_scaled({H}, {S})", "s"), ("reversed({Q}[:3])", "u")),
    ("list({D}.values())", "u"),
]
READINGS = {
    **{"s": "{}", "v": "{0}[1] * {0}.sum()", "h": "{0}[0] * {0}[1]", "m": "{0}[0] @ {0}[:, 1]"},
    **{"l": "{0}[0] * sum({0})", "r": "{0}[0] @ {0}[-1]", "t": "{0}[0] * {0}[1][2]", "f": "{}(0.5)"},
    **{"d": "{0}['p'] * {0}['v'][0] + {0}['q']", "o": "{0}.w * {0}.v.sum()", "n": "(0.5 if {0} is None else {0})"},
    **{"u": "np.sum({0} * {0})", "q": "np.sum({0}[0] * {0}[-1])", "w": "{0} @ {0}", "b": "{0}[0].energy({0}[1].w)"},
}
CORE = Topic("core", EXPRESSIONS, STATEMENTS, LOOPS, literals=LITERALS, readings=READINGS)

RECURRENCES = [
    *("{!s} = np.sin({first}) * {s} + {k}", "{!s} += {s} * {V}[{I}]"),
    *("{!v} = np.sin({first}) * {s} + {v}", "{V}[{I}] += {first}[{last} - 1] * {s}"),
]
"""Statements through which each trip of a loop leaves a mark on the derivative."""
USES = {
    "s": ["{!s} {+=} {S} * @", "{V}[{i}] {+=} {S} * @"],
    "v": ["{!v} = {V} * @", "{!v} = @", "{V}[:] {+=} @", "{!s} += @ @ {V}"],
    "m": ["{!m} = @", "{!m} {+=} @"],
    "i": ["{!s} += {S} * @", "{V}[@] {+=} {S}", "{!s} += {V}[@]"],
    "c": ["if @: {V}[{i}] {+=} {S}", "{!s} *= ({S} if @ else {k})"],
}
"""Statements that make an expression of each kind matter. It stands at the first `@`."""
