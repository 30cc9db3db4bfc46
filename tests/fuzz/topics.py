"""Productions for what a compiler is tempted to assume. A program mixes a few of these topics into the core grammar."""

from fuzz.grammar import Topic

# step  an int in range(6)          path  an array of 6 rows of 4
CHECKPOINTS = Topic(
    "checkpoints",
    expressions={
        "s": ["checkpoint({f})({s})", "{PATH}[{step}, {i}]", "checkpoint(lambda z: np.sum(z * {V}))({s})"],
        "v": ["{PATH}[{step}]", "{PATH}[{STEP} - 1]", "checkpoint(np.tanh)({v})", "checkpoint(squared)({v})"],
        "i": ["({STEP} % 4)", "({STEP} % 3)"],
        "c": ["{STEP} > {i}", "{STEP} % 2 == 1"],
        "step": ["{i}", "(5 - {STEP})"],
        "path": ["np.zeros((6, 4))", "(np.ones((6, 1)) * {v})", "{PATH}[::-1]"],
    },
    statements=[
        *["{PATH}[{STEP}] = np.tanh({first}[{last} - 1]) * {s} + {v}"] * 3,
        *("{PATH}[{STEP}] {=} {v}", "{PATH}[{STEP}, {i}] {=} {s}"),
    ],
    loops=[
        *[("checkpointed(range(5))", "step"), ("checkpointed(range(1, 6))", "step")] * 3,
        *(("checkpointed(range({I} + 3))", "step"), ("checkpointed(range(5, 0, -2))", "step")),
        *(("checkpointed(range({I}))", "i"), ("checkpointed(range(4))", "i"), ("checkpointed({V})", "s")),
        *(("checkpointed(enumerate({V}))", "i s"), ("checkpointed(zip({V}, {V}))", "s s")),
        *(("checkpointed({PATH})", "v"), ("checkpointed({L}[:3])", "s")),
    ],
    literals={"step": "{I}", "path": "np.zeros((6, 4))"},
    readings={"path": "np.sum({0}[1:] * {0}[:-1]) + {0}[-1, 1]"},
    variables=("path",),
)

# counts  a list of 4 ints that are not negative
INTEGER_LISTS = Topic(
    "integer lists",
    expressions={
        "s": [*["({s} / (1 + {COUNTS}[{i}]))", "({s} * {COUNTS}[{i}])"] * 2, "({s} * sum({COUNTS}))"],
        "v": ["({v} * np.array({COUNTS}))", "({v} * {COUNTS})", "{V}[[e % 4 for e in {COUNTS}]]"],
        "i": [*["({COUNTS}[{i}] % 4)"] * 3, "(max({COUNTS}) % 4)"],
        "c": ["{COUNTS}[{i}] > 1", "{i} in {COUNTS}"],
        "counts": ["[0, 0, 0, 0]", "[0] * 4", "[{i}, 1, {i}, 2]", "list(range(4))", "{COUNTS}[::-1]"],
    },
    statements=[
        *["{COUNTS}[{i}] += 1", "{COUNTS}[{i}] = {i}"] * 4,
        *("{COUNTS}[{i}] += {COUNTS}[{i}] % 3", "{COUNTS}[0], {first}[{I}] = {first}[{last}], {first}[0]"),
        *("{COUNTS}.reverse()", "{COUNTS}.sort()", "{COUNTS}.append({first}.pop(0))", "{!counts} = {counts}"),
    ],
    loops=[*[("range(4)", "i"), ("range(len({V}))", "i")] * 2, ("range({COUNTS}[{i}] % 4)", "i")],
    literals={"counts": "[1, 0, 2, 1]"},
    readings={"counts": "0.1 * ({0}[0] + 2 * {0}[1] - {0}[3])"},
    parameters=("counts",),
    variables=("counts",),
)

# truth  a `bool` that a built-in gave
BUILTINS = Topic(
    "built-ins",
    expressions={
        "truth": [
            *["bool({c})", "bool({V}[{i}] > {k})"] * 3,
            *("hasattr({u}, 'shape')", "hasattr({s}, 'dtype')", "hasattr({O}, 'w')", "hasattr({u}, '__len__')"),
            *("isinstance({u}, float)", "isinstance({s}, np.floating)", "isinstance({i}, int)", "callable({f})"),
            *("any({V} > {k})", "all(e > {k} for e in {H})", "(not {c})", "bool({i})", "(type({s}) is type({s}))"),
        ],
        "i": [
            *["({truth} + {truth})"] * 4,
            *("int({c})", "sum([{truth}, {truth}, {truth}])", "(2 * {truth})", "abs({truth} - {truth})"),
            *("(round({s}) % 4)", "divmod({i} + 3, 2)[{j}]", "pow({i}, 3, 4)", "max({i}, {i})", "(~{truth} % 4)"),
        ],
        "s": [
            *["({s}, {s})[{truth}]", "({s} * ({truth} + {truth}))"] * 2,
            *("[{s}, {s}][{truth}]", "math.fsum({l})", "math.prod({l})", "abs({s} + 0.01)", "sum({l}, {s})"),
            *("sum(p * e for p, e in zip(*itertools.tee({l})))", "list(itertools.accumulate({l}))[-1]"),
            "sum(sum(e) * (1 + p) for p, e in itertools.groupby({l}, lambda z: bool(z > 0.1)))",
        ],
        "c": ["{truth} is True", "{truth} is {truth}", "{truth} is not False", "{truth}", "({truth} ^ {truth})"],
    },
    statements=["events.append({truth})", "events.append(type({truth}).__name__)", "{!truth} = {truth}"],
    loops=[("range({truth} + {truth})", "i"), ("zip(*itertools.tee({V}))", "s s"), ("itertools.pairwise({V})", "s s")],
    literals={"truth": "bool({V}[{j}] > {k})"},
    readings={"truth": "({0} + {0}) * 0.5"},
    variables=("truth",),
)

# data  a constant array of 4 integers or Booleans of any dtype, near the ends of the narrow ones
# datum  an element of such an array, or a zero of Python's
NARROW_DATA = Topic(
    "narrow data",
    expressions={
        "s": [
            *["({S} * 0.01 * {DATA}[{i}])", "({S} * 0.01 * ({DATUM} + {DATA}[{i}]))"] * 2,
            *("({data} @ {v} / 256)", "(np.dot({v}, {data}) / 256)", "(({S} * 1.0 - {DATA}[{i}]) / 256)"),
            *("(np.polyval({data}, np.tanh({v}))[{i}] / 256)", "np.average({v}, weights={data} | True)"),
            *("({s} * 0.01 * {data}.sum())", "({s} * ({DATA}[{i}] // 64 / 2))"),
        ],
        "v": [
            *(
                "({v} * {data} / 256)",
                "(({data} - {v}) / 256)",
                "({v} / ({data} | True))",
                "np.where({data}, {v}, {v})",
            ),
            *(
                "np.arctan2({v}, {data} | True)",
                "np.arctan2({data} | True, {v})",
                "(np.hypot({v}, {data} | True) / 256)",
            ),
            *("(np.polyval({data}, np.tanh({v})) / 256)", "(np.maximum({data}, True) ** (np.tanh({v}) / 4))"),
            *("(np.interp({v}, [-9.1, -0.33, 0.41, 9.7], {data}) / 256)", "(np.convolve({v}, {data})[1:5] / 256)"),
            *("(np.tanh({v}) ** ({data} & 3))", "({v} * np.cumsum({data}) / 256)"),
        ],
        "i": ["(int({DATA}[{i}]) % 4)", "({DATA}[{i}] & 3)"],
        "c": ["{DATA}[{i}] > 100", "{DATA}[{i}] < {DATA}[{i}]", "{DATA}[{i}]"],
        "datum": ["0", "0.0", "{DATA}[{i}]"],
        "data": [
            *("({data} + {DATA})", "({DATA} * {last})", "{DATA}[::-1]", "(~{DATA})", "{DATA}.astype('uint8')"),
            *("np.array([100, -128, 7, 127], 'int8')", "({V} > {k})", "np.array([True, False, True, True])"),
        ],
    },
    statements=[
        "{DATA}[{i}] = {first}[{i}]",
        "{DATA}[:] = {first} + {first}[::-1]",
        "{!data} = {data}",
        *("{!datum} = {DATA}[{i}]", "{!datum} += {DATA}[{i}]") * 2,
    ],
    loops=[("{DATA}", "datum"), *[("range(4)", "i")] * 2],
    literals={"data": "np.array([200, 130, 3, 255], 'uint8')", "datum": "0"},
    readings={"datum": "0.01 * ({0} + {0})"},
    parameters=("data",),
    variables=("data", "datum"),
)

# stamps  a constant array of 4 `int64` too large for a float to hold          stamp  one of those, or a float
HUGE_INTEGERS = Topic(
    "huge integers",
    expressions={
        "s": [*["({s} * (({STAMPS}[{i}] - {STAMP}) % 8))"] * 3, "({s} * ({stamp} % 4))"],
        "v": ["({v} * ({STAMPS} - {last}[{i}]))", "({v} * ({STAMPS} % 4))"],
        "i": ["int({stamp} % 4)"],
        "c": ["{STAMPS}[{i}] - {STAMP} > 1", "{STAMPS}[{i}] > {STAMPS}[{i}]", "{STAMP} % 2 == 1"],
        "stamp": [
            "0.0",
            "0.0",
            "0",
            "{STAMPS}[{i}]",
            "int({STAMPS}[{i}])",
            "({stamp} if {c} else {stamp})",
            "(2**53 + 1)",
        ],
    },
    statements=[*["{!stamp} = {STAMPS}[{i}]"] * 3, "{!stamp} = {stamp}", "{!stamp} += 1", "{STAMPS}[{i}] += {i}"],
    loops=[("{STAMPS}", "stamp"), ("range(4)", "i")],
    literals={"stamp": "0.0"},
    readings={"stamp": "{} % 8 * 0.1"},
    parameters=("stamps",),
    variables=("stamp",),
)

LAYOUTS = Topic(
    "layouts",
    expressions={
        "v": [
            *["{m}.ravel('K')"] * 3,
            *("{m}.ravel('F')", "{m}.flatten('A')", "{M}.reshape(4, order='A')", "np.ravel({m}, order='K')"),
            *("np.repeat({v}, 2)[::2]", "{M}[::-1].ravel()", "{M}.reshape(-1)"),
        ],
        "m": [
            *(
                "np.asfortranarray({m})",
                "{M}.copy('F')",
                "{M}.copy('K')",
                "{v}.reshape(2, 2, order='F')",
                "{M}[:, ::-1]",
            ),
            *("np.zeros((2, 2), order='F')", "np.zeros_like({M})", "np.array({m})", "np.ascontiguousarray({m})"),
            *["np.sin({M}.T)", "({M} * {s})", "({M}.T * {last}.T + {k})"] * 2,
        ],
        "c": ["{M}.flags.c_contiguous", "{V}.flags.c_contiguous"],
    },
    statements=["{M}.ravel()[{i}] {=} {s}", "{M}.ravel('K')[{i}] {=} {s}", *["{!m} = np.tanh({first}) * {s}"] * 3],
    readings={"m": "{0}.ravel('K')[1] * {0}.sum()"},
    parameters=("m",),
    variables=("m",),
)

# Each of these may be empty:
# floats  a list of floats     ints  a list of ints      rows  a list of `v`      stack  an array of any rank
# These have a class that only the call decides:
# level  1, True, 1.0 or the like      table  a dict with such keys      cells  an array of 4 of any dtype
EMPTINESS = Topic(
    "emptiness",
    expressions={
        "floats": ["[]", "[{s}] * {i}", "[e for e in {V} if e > {k}]", "[{S} * e for e in range({i})]", "{L}[{i}:]"],
        "ints": ["[]", "list(range({i}))", "[e for e in {INTS}]", "[e + 1 for e in {INTS} if e > {I}]"],
        "rows": ["[]", "[{V} * e for e in range({i})]", "[{v}] * {i}", "{R}[{i}:]"],
        "stack": [
            *["np.array({rows})", "np.array({floats})"] * 2,
            "np.asarray({ints})",
            "({stack} * {s})",
            "{V}[:{i}]",
        ],
        "cells": ["np.append(np.array({ints}), [1, 2, 3, 4])[-4:]", "np.full(4, np.sum({ints}))"],
        "s": ["np.sum({stack})", "sum({floats})", "({s} * {stack}.ndim)", "np.sum(np.array({ints}) * {s})"],
        "v": [
            "({v} + np.sum({stack}, axis=0))",
            "({v} + sum({rows}))",
            "np.append({stack}, {v})[:4]",
            "({v} * {cells})",
        ],
        "i": ["{STACK}.ndim", "(len({stack}) % 4)", "len({STACK}.shape)", "({stack}.shape[-1] % 3)"],
        "c": ["{FLOATS}", "not {ROWS}", "{STACK}.size", "{STACK}.ndim == 2"],
    },
    statements=[
        *("{FLOATS}.append({s})", "{INTS}.append({i})", "{ROWS}.append({v})", "{FLOATS}.clear()", "{ROWS}.clear()"),
        *["{!stack} = {first} * {s}", "{!stack} = {stack}", "{CELLS}[:] = 3.1 * {v} + 0.013"] * 2,
    ],
    loops=[("{FLOATS}[:3]", "s"), ("{ROWS}[:2]", "v"), ("{INTS}[:3]", "level")],
    literals={
        **{"floats": "[{S}] * {I}", "ints": "list(range({I}))", "rows": "[{V}] * {I}"},
        **{"stack": "np.array({ROWS})", "cells": "np.full(4, {LEVEL})", "level": "({I} or 1.0)"},
    },
    readings={
        **{"floats": "np.sum(np.array({0}) ** 2)", "rows": "np.sum(np.array({0}) ** 2)"},
        **{"stack": "np.sum({0}) * {0}.ndim", "cells": "0.1 * np.sum({0})"},
    },
    parameters=("floats", "ints", "rows", "stack"),
    variables=("floats", "ints", "rows", "stack", "cells"),
)

# factor  a constant number of any class, such as a subclass of `float` with a product of its own
# buffer  a constant array of 4 floats, which may be of a subclass of `ndarray`
CLASSES = Topic(
    "classes",
    expressions={
        "cells": ["np.full(4, {level})", "np.array([{level}] * 4)", "np.full(4, list({TABLE})[0])"],
        "level": ["next(iter({TABLE}))", "max({TABLE})", "({LEVEL} + {LEVEL})", "(1 if {c} else 1.0)"],
        "s": [
            *("({FACTOR} * {s})", "(float({s}) * {FACTOR})", "({s} + {FACTOR})", "({s} * {BUFFER}[{i}])"),
            *("({s} * {TABLE}[1])", "({s} * {TABLE}.get(1))", "({s} * sum({TABLE}.values()))", "({s} * {level})"),
            *("({s} * {MATERIAL}.stiffness)", "({s} * {MATERIAL}.value)"),
        ],
        "v": ["({v} * {cells})", "({FACTOR} * {v})", "({v} * {BUFFER})"],
        "c": ["{level} is True", "isinstance({level}, float)", "{MATERIAL} is Material.STEEL", "{I} is Level.LOW"],
    },
    statements=[*["{CELLS}[:] = 3.1 * {v} + 0.013"] * 2, "{!cells} = {cells}", "events.append(repr({level}))"],
    loops=[("{TABLE}", "level"), ("{TABLE}.items()", "level factor"), ("Material", "material")],
    parameters=("table", "table", "level", "factor", "factor", "material", "buffer"),
    variables=("cells",),
)

# labels  an array of 4 ints in range(4)          bound  an array of no axes that holds 0, 1 or 2
INDICES = Topic(
    "indices",
    expressions={
        "s": [
            "np.sum({V}[{BOUND}:] ** 2)",
            "np.sum({V}[{BOUND} : {last} + 2] ** 2)",
            "{V}[{BOUND}]",
            "{V}[{LABELS}[{i}]]",
        ],
        "v": [
            *["{V}[{labels}]", "({V}[{LABELS}] * {v})"] * 2,
            *("np.take({v}, {LABELS})", "{M}[{LABELS} // 2, {last} % 2]", "np.roll({v}, {BOUND})"),
            *("np.where({LABELS} > 1, {v}, {s})", "np.take_along_axis({v}, {LABELS}, 0)"),
        ],
        "w": ["{V}[{BOUND}:]", "{V}[slice({BOUND}, None)]", "np.repeat({v}, {LABELS} + 1)"],
        "i": ["{LABELS}[{i}]", "int({BOUND})"],
        "labels": ["np.arange(4)", "np.array([{i}, 2, {i}, 0])", "(({LABELS} + {i}) % 4)", "{LABELS}[::-1]"],
        "bound": ["np.array({j})", "np.array(2)"],
    },
    statements=[
        *["{LABELS}[{i}] = {i}", "{LABELS}[:] = ({first} + 1) % 4", "{BOUND}[...] = ({first} + 1) % 3"] * 2,
        *("{LABELS}.sort()", "{!labels} //= 2", "{!bound} //= 2", "{BOUND}.fill({j})", "{V}[{BOUND}:] {=} {s}"),
        *("np.add.at({V}, {LABELS}, {v})", "{V}[{LABELS}] {=} {v}", "{V}[{LABELS}[{i}]] {=} {s}"),
    ],
    loops=[("{LABELS}", "i"), ("zip({LABELS}, {V})", "i s")],
    literals={"labels": "np.array([1, 3, 1, 0])", "bound": "np.array(1)"},
    parameters=("labels", "bound"),
    variables=("labels", "bound"),
)

_SAME_OR_A_COPY = [
    *("np.float64(@)", "@.conj()", "@.conjugate()", "@.real", "np.real(@)", "np.conj(@)", "(+@)", "@.view()"),
    *("@.astype(float, copy=False)", "@.astype(float)", "np.asarray(@, float)", "np.array(@, copy=None)", "@[...]"),
    *("np.ascontiguousarray(@)", "np.asfortranarray(@)", "np.asanyarray(@)", "np.atleast_1d(@)", "np.squeeze(@)"),
    *("np.diff(@, 0)", "np.einsum('...->...', @)", "np.nan_to_num(@, copy=False)", "np.require(@, requirements='C')"),
    *("np.broadcast_arrays(@, 1.0)[0]", "np.split(@, 1)[0]", "np.tile(@, 1)", "np.roll(@, 0)", "max([@])"),
]
ALIASES = Topic(
    "aliases",
    expressions={kind: [each.replace("@", f"{{{kind.upper()}}}") for each in _SAME_OR_A_COPY] for kind in "vm"},
    statements=[
        *(f"{each.replace('@', '{V}')}[{{i}}] {{=}} {{s}}" for each in _SAME_OR_A_COPY),
        *["{!v} *= {s}"] * 9,
    ],
    variables=("v", "v", "m"),
)

# steps, manager, hook  a generator, a context manager and a function, which change all the constant state as they run
# scratch, mirror  arrays of 4 floats that are no sources, and may share their memory          flags  a `Flags`
UNSEEN_CODE = Topic(
    "unseen code",
    expressions={
        "s": [
            *["({s} * {BUFFER}[{i}])", "({s} * {FLAGS}.level)", "{MIRROR}[{i}]", "({s} * gain)", "({s} * Child.rate)"]
            * 2,
            *("Child.shared", "Child().shared", "Base.shared", "vars({O})['w']", "({s} * next({STEPS}, 2))"),
        ],
        "v": [*["({v} * {BUFFER})", "({v} * {MIRROR})"] * 2, "{SCRATCH}", "{O}.__dict__['v']"],
        "i": ["next({STEPS}, 0)", "{HOOK}()", "vars({FLAGS})['level']"],
        "c": ["{FLAGS}.on", "{BUFFER}[{i}] > 0.3"],
    },
    statements=[
        *["{HOOK}()", "next({STEPS}, None)", "{SCRATCH}[{i}] {=} {s}", "{SCRATCH}[:] = {v}"] * 3,
        *("Base.shared {=} {s}", "Base.rate = {k}", "vars({O})['w'] {=} {s}", "setattr({O}, 'w', {s})"),
        *("vars({FLAGS})['on'] = {c}", "vars({FLAGS}).update(level={i})", "{FLAGS}.__dict__['level'] = {i}"),
        *("memoryview({BUFFER})[{i}] = {k}", "memoryview({LABELS})[{i}] = {i}", "list({STEPS})"),
        "np.asarray(memoryview({BUFFER}))[:] = {k}",
    ],
    loops=[*[("{STEPS}", "i")] * 3, ("zip({STEPS}, {V})", "i s"), ("enumerate({STEPS})", "i i")],
    managers=["{MANAGER}"],
    readings={"mirror": "{0}[1] * {0}.sum()", "buffer": "{}[1]", "flags": "0.5 * {}.level"},
    parameters=("steps buffer", "steps flags", "manager buffer", "manager flags", "hook buffer", "scratch mirror", "o"),
)

SURROUNDINGS = Topic(
    "surroundings",
    expressions={
        "s": [
            *("({s} * gain)", "({s} * Base.rate)", "({s} * Child.rate)", "({s} * Child.step)", "({s} * Base().step)"),
            *("Child.faster({s})", "scaled({s})", "scaled({s}, {k})", "damped({s})", "activation({s})"),
            *("({s} * settings['scale'])", "({s} * Material.WOOD.stiffness)", "({s} * getattr(Child, 'extra', 0.5))"),
        ],
        "v": ["({v} * gain)", "scaled({v})", "damped({v})", "activation({v})"],
        "f": ["scaled", "damped", "activation", "Child.faster"],
        "c": ["gain > 1", "hasattr(Child, 'extra')", "'extra' in settings", "isinstance(gain, int)"],
    },
    statements=["print({i})", "print({i}, file=sys.stdout)", "sys.stdout.write('step')", "settings['scale'] = {k}"],
    managers=["contextlib.redirect_stdout(io.StringIO())", "np.errstate(all='ignore')"],
)

# queue  a deque of 2 or 3 floats          memo  a dict from integers to floats, which grows
# chain  a linked list of `Link`           tree  a `Branch`, whose children are in a list
STRUCTURES = Topic(
    "structures",
    expressions={
        "s": [
            *("{QUEUE}[0]", "{QUEUE}[-1]", "sum({QUEUE})", "{MEMO}.get({i}, {s})", "{MEMO}[0]", "sum({MEMO}.values())"),
            *("{CHAIN}.weight", "({s} * len({MEMO}))", "weight_of({CHAIN})", "{TREE}.total({s})"),
            *("Box(*{T}).energy({s})", "blend(*{H})", "halving({V}, {s}, {i})", "halving({V}, {S}, 2)"),
        ],
        "v": ["smoothed({v}, {i})"],
        "c": ["{i} in {MEMO}", "{CHAIN}.rest is None", "len({QUEUE}) > 2"],
        "queue": ["collections.deque([{s}, {s}], maxlen=3)"],
        "memo": ["{0: {s}}", "{0: {s}, 2: {s}}"],
        "chain": ["Link({s}, None)", "Link({s}, {CHAIN})"],
        "tree": ["Branch({s}, [])", "Branch({s}, [{TREE}, Branch({S}, [])])"],
    },
    statements=[
        *("{QUEUE}.append({s})", "{QUEUE}.append({first}.popleft() * {s})", "{QUEUE}[{j}] {=} {s}"),
        *("{MEMO}[{i}] = {s}", "{MEMO}[{I}] = {first}.get({last}, 0.5) * {s}", "{MEMO}[0] {=} {s}"),
        *("{!chain} = Link({s}, {first})", "{CHAIN}.weight {=} {s}", "{!chain} = {first}.rest or {first}"),
        *("{TREE}.weight {=} {s}", "{TREE}.children.append(Branch({s}, []))", "{TREE}.grow({s})"),
    ],
    loops=[("list({QUEUE})", "s"), ("list({MEMO})", "i"), ("list({MEMO}.items())", "i s"), ("range(4)", "i")],
    literals={
        **{"queue": "collections.deque([{S}, {S}], maxlen=3)", "memo": "{0: {S}}"},
        **{"chain": "Link({S}, None)", "tree": "Branch({S}, [Branch({S}, [])])"},
    },
    readings={
        **{"queue": "{0}[0] * {0}[-1]", "memo": "{0}[0] * sum({0}.values())"},
        **{"chain": "weight_of({})", "tree": "{}.total(0.5)"},
    },
    variables=("queue", "memo", "chain", "tree"),
)

# shape  a `Square` or a `Ring`          formula  a tree of `Mean`, `Product` and `Leaf`, which is passed in
HIERARCHIES = Topic(
    "hierarchies",
    expressions={
        "s": [
            *("{SHAPE}.area({s})", "{SHAPE}.size", "{SHAPE}({s})", "{FORMULA}.value({V})", "matched({FORMULA}, {V})"),
            *("rising({V}, {s}, {i})", "np.sin(by_sign({s}))", "({s} * by_sign({s}))", "{V}[{FORMULA}.left.position]"),
            "Branch({s}, [Branch({S}, []), Branch({S}, [])]).heaviest({s})",
        ],
        "c": ["isinstance({SHAPE}, Ring)", "isinstance({FORMULA}.right, Leaf)", "{FORMULA}.left is {first}.right"],
        "shape": ["Square({s})", "Ring({s})", "(Square({s}) if {c} else Ring({S}))"],
    },
    statements=[
        *("{!shape} = {shape}", "{SHAPE}.size {=} {s}", "{V}[{i}] {=} by_sign({s})"),
        *("{FORMULA}.left, {first}.right = {first}.right, {first}.left", "{FORMULA}.right.position = {i}"),
    ],
    loops=[("[{shape}, {shape}] * 2", "shape"), ("range(4)", "i")],
    literals={"shape": "Ring({S})"},
    readings={"shape": "{}.area(0.5)"},
    parameters=("formula",),
    variables=("shape",),
)

RECURRENCES = Topic(
    "recurrences",
    expressions={
        "h": ["sum({M}[e] @ {M} for e in range(2))", "sum({M} @ {M}[:, e] * {S} for e in range(1, 2))"],
        "s": ["sum(np.sum({M}[e] @ {M}[: e + 1].T) for e in range(2))"],
        "v": ["np.histogram([0.1, 0.9, 0.5, 0.55], 4, (0, 1), weights={v})[0]"],
    },
    statements=[
        "for e in range(1, 4): {V}[e] {=} {first}[e - 1] * {S} + {V}[e]",
        "for e in range(2, -1, -1): {V}[e] {=} {first}[e + 1] * {V}[{i}]",
        "for e in {V}: {!s} = 0.5 * {last} + e; {!s} += np.log(2 + {S} * {S})",
    ],
)

# heap  a heap of 2+ pairs of a float and an int          seen  a set of ints
# bonds  a list of an int, a float and a letter each        word  a string of 4+ letters
IDIOMS = Topic(
    "idioms",
    expressions={
        "s": [
            *("{HEAP}[0][0]", "sorted({V})[{i}]", "np.median({V}[: {i} + 1])", "({s} * len({SEEN}))"),
            *("[np.sin, squared, np.cos][{i} % 3]({s})", "[lambda z: z * {S}, lambda z: z + {S}][{j}]({s})"),
            "sum(a * b for a, b in itertools.combinations({V}, 2))",
            "0.1 * sum({V}[e] * weight for e, weight, kind in {BONDS} if kind == {WORD}[{i}])",
            *("{V}[{BONDS}[{j}][0]]", "({s} * (Material.STEEL if {c} else Material.WOOD).stiffness)"),
        ],
        "h": ["np.array([np.percentile({V}, 40), np.mean([e for e, _ in {HEAP}])])"],
        "v": ["np.sort({V} + np.arange(4) / 7)"],
        "i": ["{HEAP}[0][1]", "bisect.bisect([-0.5, 0.1, 0.6], {S})"],
        "c": ["{i} in {SEEN}", "{WORD}[{i}] == 'a'", "({I}, {S}) < ({I}, {S} + 0.01)"],
    },
    statements=[
        *("heapq.heappush({HEAP}, ({s}, {i}))", "{!s} = heapq.heapreplace({HEAP}, ({s}, {i}))[0]"),
        *("{SEEN}.add({i})", "{SEEN}.add({i})", "{SEEN}.discard({i})", "{!v} = {first}.copy(); {first}[{i}] = {s}"),
    ],
    loops=[
        ("range(4)", "i"),
        ("itertools.product(range(2), repeat=2)", "i i"),
        ("np.ndindex(2, {I})", "i i"),
        ("zip(range(3), itertools.cycle({L}))", "i s"),
    ],
    literals={"heap": "[(-0.7, 1), ({S}, 2)]", "seen": "{1}"},
    readings={"heap": "{0}[0][0] * {0}[-1][0]", "seen": "0.1 * len({})"},
    parameters=("bonds word",),
    variables=("heap", "seen"),
)

# rng  a NumPy `Generator`          legacy  a `RandomState`
DRAWS = Topic(
    "draws",
    expressions={
        "s": [
            *("({s} * {RNG}.normal())", "({s} + {RNG}.uniform(-1.0, 0.5))", "({s} * {RNG}.poisson(1.5))"),
            *("({s} * {RNG}.gamma(0.7))", "({s} * {LEGACY}.randn())", "({s} * {LEGACY}.exponential(0.5))"),
            *("({s} * {RNG}.choice(3))", "({s} * {LEGACY}.beta(2, 3))", "({s} * {RNG}.binomial(5, 0.3))"),
        ],
        "v": ["({v} * {RNG}.standard_normal(4))", "({v} + {LEGACY}.rand(4))", "{V}[{RNG}.permutation(4)]"],
        "i": ["{RNG}.integers(4)", "{LEGACY}.randint(1, 4)"],
        "c": ["{RNG}.random() < 0.5", "{LEGACY}.uniform() < 0.5"],
    },
    statements=["{RNG}.random()", "{LEGACY}.seed({i})", "events.append({RNG}.integers(9))"],
    parameters=("rng legacy",),
)

# z  a complex number          wave  an array of 4          gate  an array of 2 by 2
COMPLEX = Topic(
    "complex numbers",
    expressions={
        "z": [
            *("({z} {+} {z})", "({z} {+} {s})", "({s} + 1j * {s})", "complex({s}, {s})", "np.exp(1j * {s})"),
            *("cmath.exp(0.1 * {Z})", "{Z}.conjugate()", "({z} / (3.0 + abs({Z})))", "({s} / ({Z} + 5j))"),
            *("({Z} ** 2)", "np.sqrt({Z} + 9.0)", "np.log({Z} + 9.0)", "np.tanh(0.1 * {z})", "{WAVE}[{i}]"),
            *("{wave}.sum()", "np.vdot({wave}, {wave})", "np.trace({gate})", "({z} if {c} else {s})"),
        ],
        "wave": [
            *("({wave} {+} {wave})", "({v} * {z})", "np.exp(1j * {v})", "np.fft.fft({wave})", "np.fft.fft({v})"),
            *("np.fft.ifft({wave})", "np.conj({wave})", "{WAVE}[::-1]", "{gate}.ravel()"),
        ],
        "gate": [
            *("({gate} @ {gate})", "{wave}.reshape(2, 2)", "{GATE}.conj().T", "linalg.expm(0.2j * {m})"),
            *("np.linalg.solve({gate} + 30 * np.eye(2), {gate})", "np.array([[{z}, 0], [1j, {s}]])"),
        ],
        "s": ["{z}.real", "{z}.imag", "abs({z} + 0.1j)", "np.angle({z} + 9.0)", "np.sum(np.abs({wave} + 0.1j) ** 2)"],
        "v": ["{wave}.real.copy()", "(2 * np.imag({wave}))", "np.fft.irfft(np.fft.rfft({v}) * {z})"],
    },
    statements=["{!z} {=} {z}", "{!wave} = {wave}", "{WAVE}[{i}] {=} {z}", "{!gate} = {gate}", "{!wave} *= {z}"],
    loops=[("{WAVE}", "z"), ("range(4)", "i")],
    literals={"z": "({S} + 0.5j)", "wave": "({V} * (1 - 0.5j))", "gate": "({M} + 0.5j)"},
    readings={"z": "{0}.real * {0}.imag", "wave": "({0}[1] * {0}.sum()).imag", "gate": "({0} @ {0})[0, 1].real"},
    variables=("z", "wave", "gate"),
)

LIBRARIES = Topic(
    "libraries",
    expressions={
        "s": [
            *("special.erf({s})", "special.gammaln(1.5 + np.sin({s}))", "special.expit({s})", "special.j0({s})"),
            *("special.exprel(np.sin({s}))", "special.digamma(2.5 + np.sin({s}))", "special.logsumexp({v})"),
            *("stats.norm.logpdf({s}, {s}, 1.5)", "stats.t.logpdf({s}, 4 + np.sin({S}))", "stats.norm.cdf({s})"),
            *("stats.poisson.logpmf({i}, 2 + np.sin({s}))", "slope({s}, {s})", "np.linalg.det({m})"),
        ],
        "v": ["special.softmax({v})", "special.ndtr({v})", "np.bincount([0, 3, 3, 1], {v})"],
        "h": ["np.linalg.eigvalsh({M} + {first}.T + np.diag([0, 30]))", "np.linalg.solve({m} + 30 * np.eye(2), {h})"],
        "m": ["linalg.expm(np.sin({m}))", "slopes({h}, {s})"],
    },
    statements=["log.debug('step %d', {i})", "print(f'{ {i} + 1}', end=' ')", "if {c}: log.info('%.3f', {s})"],
)

NATIVE_TOPICS = (COMPLEX, LIBRARIES)
"""The oracle cannot follow these, so one back end is judged by the other."""
LOOP_TOPICS = (STRUCTURES, HIERARCHIES, RECURRENCES, IDIOMS, DRAWS)
"""These matter most to the native back end, so only its programs take them."""
TOPICS = (
    *(CHECKPOINTS, INTEGER_LISTS, BUILTINS, NARROW_DATA, HUGE_INTEGERS, LAYOUTS),
    *(EMPTINESS, CLASSES, INDICES, ALIASES, UNSEEN_CODE, SURROUNDINGS),
)
