"""Write random programs that are smooth between their branches and always end."""

import collections
import functools
import re

from fuzz.calls import SOURCES
from fuzz.grammar import CORE, RECURRENCES, USES, WORDS
from fuzz.topics import (
    CHECKPOINTS,
    HUGE_INTEGERS,
    INDICES,
    INTEGER_LISTS,
    LAYOUTS,
    LOOP_TOPICS,
    NARROW_DATA,
    NATIVE_TOPICS,
    TOPICS,
)

LITERALS = {
    kind: text for topic in (CORE, *TOPICS, *LOOP_TOPICS, *NATIVE_TOPICS) for kind, text in topic.literals.items()
}
_HOLE = re.compile(r"\{(!?[a-zA-Z]+|\+?=|\+)\}")
_ALWAYS_AT_HAND = {"s", "v", "h", "i", "c"}


@functools.cache
def holes(template):
    """The holes that an expression or a variable fills."""
    return [word for word in _HOLE.findall(template) if word not in (*WORDS, "first", "last")]


class Scope:
    """What a block can see: the kind of each variable, and the functions that it may call."""

    def __init__(self, kinds, fixed=(), helpers=(), returns="s", in_loop=False):
        self.kinds, self.fixed, self.helpers = dict(kinds), set(fixed), list(helpers)
        self.returns, self.in_loop = returns, in_loop

    def inner(self, kinds=(), **changes):
        return Scope(**{**vars(self), "kinds": self.kinds | dict(kinds), **changes})

    def names(self, kind, assignable=False):
        return [name for name, own in self.kinds.items() if own == kind and not (assignable and name in self.fixed)]

    def can_fill(self, template):
        return all(
            self.names(hole[1:], assignable=True)
            if hole[0] == "!"
            else hole.lower() in LITERALS or self.names(hole.lower())
            for hole in holes(template)
        )

    def has_all_for(self, template):
        """Whether no container has to be made on the spot."""
        return all(
            self.names(hole.lower()) or hole.lower() in _ALWAYS_AT_HAND for hole in holes(template) if hole.isupper()
        )


class Writer:
    """Each program keeps to a few topics, kinds and templates, so that those few meet each other often.

    `size` is about the most statements that `f` has after its first definitions.
    """

    KINDS = "ssvvvhhmllrrtdooffbuuuqqnw"

    def __init__(self, random, topics, size):
        self.random, self.topics, self.size, self.count, self.budget = random, topics, size, 0, 0
        self.kinds = random.sample(self.KINDS, 2 if topics else 3)
        self.favoured, self.mentions = {}, collections.Counter()

    def is_favoured(self, template):
        if template not in self.favoured:
            self.favoured[template] = self.chance(0.3)
        return self.favoured[template]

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
            if word in ("first", "last"):
                return named[0 if word == "first" else -1]
            if word[0] == "!":
                named.append(self.random.choice(scope.names(word[1:], assignable=True)))
            elif word.isupper():
                named.append(self.existing(word.lower(), scope))
            else:
                return self.expression(word, scope, depth)
            self.mentions[named[-1]] += 1 + (match.start() == 0)
            return named[-1]

        return _HOLE.sub(hole, template)

    def existing(self, kind, scope):
        names = scope.names(kind)
        if names:
            return self.random.choice(names + names[-2:])
        return self.random.choice("0123") if kind == "i" else f"({self.fill(LITERALS[kind], scope, 0)})"

    def usable(self, templates, scope):
        """One of the templates that can be filled here, or `None`."""
        fit = [each for each in templates if scope.can_fill(each)]
        weights = [(1 if self.is_favoured(each) else 0.1) * (1 if scope.has_all_for(each) else 0.05) for each in fit]
        return self.random.choices(fit, weights)[0] if fit else None

    def production(self, templates_of, scope, topical=0.5):
        """A template of one of the program's topics, with the probability `topical`, or else of the core."""
        own = [each for each in map(templates_of, self.topics) if each]
        if own and (self.chance(topical) or not templates_of(CORE)):
            template = self.usable(self.random.choice(own), scope)
            if template is not None:
                return template
        return self.usable(templates_of(CORE), scope)

    def expression(self, kind, scope, depth):
        if kind != "c" and (depth <= 0 or (scope.names(kind) and self.chance(0.3))):
            return self.existing(kind, scope)
        helpers = [helper for helper in scope.helpers if helper[2] == kind]
        if helpers and self.chance(0.3):
            return self.call(self.random.choice(helpers), scope, depth - 1)
        template = self.production(lambda topic: topic.expressions.get(kind, ()), scope, 0.4) if depth >= 0 else None
        return self.existing(kind, scope) if template is None else self.fill(template, scope, depth - 1)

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
        simple = [self.simple] * 9 + [self.definition] * 3 + [self.leave] + [self.invocation] * 2 * bool(scope.helpers)
        simple += [self.use] * 6 * bool(self.topics) + [self.leave] * 2 * scope.in_loop
        compound = [self.branch] * 3 + [self.for_loop] * 3 + [self.while_loop, self.attempt, self.closure]
        compound += [self.with_block] * 4 * any(topic.managers for topic in self.topics)
        if not scope.in_loop:
            compound += [self.for_loop] * (12 if CHECKPOINTS in self.topics else 3)
        return self.random.choice(simple + compound * (self.budget > 0))(scope)

    def simple(self, scope, topical=0.6):
        template = self.production(lambda topic: topic.statements, scope, topical)
        line = self.fill(template, scope, self.random.choice([0, 1, 1, 2]))
        return [self.fill(template, scope, 1) if re.fullmatch(r"(\w+) = \1", line) else line]

    def use(self, scope):
        """A statement that turns on an expression of one of the program's topics."""
        return [self.fill(self.production(uses, scope, 1) or "pass", scope, self.random.choice([0, 0, 1]))]

    def definition(self, scope, kind=None):
        kind = kind or self.random.choice(["v", *self.kinds])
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

    def with_block(self, scope):
        manager = self.production(lambda topic: topic.managers, scope)
        return [self.fill(f"with {manager}:", scope, 0), *self.block(scope.inner())] if manager else self.simple(scope)

    def loop_body(self, scope, nests=False):
        """Most faults need several things in one loop, so a body has a chance of each. `nests` adds control flow."""
        chances = {self.recurrence: 0.7, self.use: 0.4 * bool(self.topics), self.statement: 0.6 * (self.budget > 0)}
        chances[functools.partial(self.simple, topical=1)] = 0.6 * bool(self.topics)
        chances[self.random.choice([self.while_loop, self.while_loop, self.attempt, self.leave])] = 0.5 * nests
        writers = [write for write, chance in chances.items() if self.chance(chance)] or [self.statement]
        self.budget -= len(writers) / 2
        return indented(line for write in self.random.sample(writers, len(writers)) for line in write(scope))

    def recurrence(self, scope):
        return [self.fill(self.usable(RECURRENCES, scope), scope, self.random.randrange(2))]

    def for_loop(self, scope):
        items = self.production(lambda topic: [items for items, _ in topic.loops], scope, 0.8)
        kinds = next(kinds for topic in (*self.topics, CORE) for each, kinds in topic.loops if each == items)
        names = {self.fresh(kind): kind for kind in kinds.split()}
        lines = [
            self.fill(f"for {', '.join(names)} in {items}:", scope, 0),
            *self.loop_body(scope.inner(names, in_loop=True), nests="checkpointed" in items),
        ]
        return lines + (["else:", *self.block(scope.inner(), 1)] if self.chance(0.1) else [])

    def while_loop(self, scope):
        n = self.fresh("i")
        z = self.fresh("s")
        tests = [f"{n} < {{i}}", f"{n} < 3 and {{c}}", "True", f"({z} := {{s}}) < 9 and {n} < 3"]
        test = self.fill(self.random.choice(tests), scope, 1)
        names = {n: "i"} | ({z: "s"} if ":=" in test else {})
        end = [f"    if {n} > 1:", "        break"] if test == "True" else []
        body = self.loop_body(scope.inner(names, fixed=scope.fixed | {n}, in_loop=True))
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

    def decorators(self):
        return ["@checkpoint"] if CHECKPOINTS in self.topics and self.chance(0.7) else []

    def closure(self, scope):
        name, z = self.fresh("g"), self.fresh("s")
        shared = [each for each in scope.kinds if each not in scope.fixed and self.chance(0.25)]
        inner = scope.inner({z: "s"}, fixed=set(scope.kinds) - set(shared), returns="s", in_loop=False)
        lines = [*self.decorators(), f"def {name}({z}):", *([f"    nonlocal {', '.join(shared)}"] if shared else [])]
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
            at_run_time = f"[{name}, ''][{depth} // 9]"
            callee = (name, f"(lambda *args: {name}(*args))", at_run_time)[self.count % 3]
            lines.append(f"    {result} = {callee}({', '.join(args)}, {depth} - 1)")
            params[depth], scope.kinds[result] = "i", returns
        lines += self.block(scope)
        lines = [
            *self.decorators(),
            f"def {name}({', '.join(params)}):",
            *lines,
            f"    return {self.expression(returns, scope, 1)}",
        ]
        return (name, list(params.values()), returns), lines

    def result(self, scope):
        """Reads several variables, so that most of what the program did matters."""
        readings = {kind: text for topic in (CORE, *self.topics) for kind, text in topic.readings.items()}
        names = [name for name, kind in scope.kinds.items() if kind in readings]
        names.sort(key=lambda name: -(1 + self.mentions[name]) * self.random.uniform(0.3, 1))
        chosen = names[: self.random.randint(2, 3)]
        terms = [readings[scope.kinds[name]].format(name) for name in chosen]
        total = " + ".join(
            terms + [self.production(lambda topic: topic.expressions.get("s", ()), scope, 1)] * bool(self.topics)
        )
        return self.fill({"s": total, "v": f"{{v}} * ({total})", "t": f"({total}, {{v}})"}[scope.returns], scope, 0)

    def introductions(self):
        """The kinds that `f` is given, with the sources first, and those that it starts by making."""
        given, made = ["s", "v", *(kind for kind in self.kinds if kind in SOURCES and self.chance(0.4))], []
        for topic in self.topics:
            offered = list(dict.fromkeys(topic.parameters + topic.variables))
            for kinds in self.random.sample(offered, min(len(offered), 2 + (len(offered) > 4))):
                is_given = kinds in topic.parameters and (kinds not in topic.variables or self.chance(0.5))
                if is_given:
                    given += [kind for kind in kinds.split() if kind not in given]
                else:
                    made.append(kinds)
        made += [self.random.choice(["v", *self.kinds]) for _ in range(self.random.randrange(2 if self.topics else 3))]
        self.kinds += [kind for kind in made + given if kind in LITERALS and kind not in CORE.literals][:2]
        return [*sorted(given, key=lambda kind: kind not in SOURCES), "i"], made

    def program(self):
        given, made = self.introductions()
        helpers, lines = [], []
        for _ in range(self.random.choice([0] * 7 + [1, 1, 2]) if self.size > 4 else self.chance(0.1)):
            helper, text = self.helper(helpers)
            helpers.append(helper)
            lines += text
        params = {self.fresh(kind): kind for kind in given}
        scope = Scope(params, helpers=helpers, returns=self.random.choice("sssssvt"))
        lines.append(f"def f({', '.join(params)}):")
        self.budget = self.random.randint(2, self.size)
        for kind in made:
            lines += indented(self.definition(scope, kind))
        while self.budget > 0:
            lines += indented(self.statement(scope))
        if helpers:
            lines += indented(self.invocation(scope))
        result = self.expression(scope.returns, scope, 1) if self.chance(0.05) else self.result(scope)
        return "\n".join([*lines, f"    return {result}", ""])


class LoopWriter(Writer):
    """Puts most statements inside loops, which is where a native back end works."""

    def statement(self, scope):
        if scope.in_loop or self.chance(0.2):
            return super().statement(scope)
        self.budget -= 1
        return self.random.choice([self.for_loop] * 4 + [self.while_loop])(scope)


class ArrayLoopWriter(LoopWriter):
    """Keeps to numbers and arrays."""

    KINDS = "ssssvvhm"
    TOPICS = (CHECKPOINTS, INTEGER_LISTS, NARROW_DATA, HUGE_INTEGERS, LAYOUTS, INDICES)
    """The topics that it takes more often than the others."""

    def __init__(self, random, topics, size):
        super().__init__(random, topics, size)
        self.avoided = set("lrtdofbuqnwLRTDOFBUQNW" + "vhm" * self.chance(0.5))

    def usable(self, templates, scope):
        plain = [
            each
            for each in templates
            if self.avoided.isdisjoint(hole.lstrip("!") for hole in holes(each))
            and not re.search(r"events| for |\[\[|each_scaled|checked", each)
        ]
        return super().usable(plain, scope) or super().usable(templates, scope)


@functools.cache
def uses(topic):
    return [
        use.replace("@", f"({each})", 1)
        for kind in USES
        for use in USES[kind]
        for each in topic.expressions.get(kind, ())
    ]


def indented(lines):
    return [f"    {line}" for line in lines]


def write_program(random, backend="numpy", size=6, topics=TOPICS):
    """The text of a module that defines `f`. Each parameter is named by its kind and a number."""
    writer = random.choice([ArrayLoopWriter] * 4 + [LoopWriter] * 5 + [Writer]) if backend == "numba" else Writer
    often = ArrayLoopWriter.TOPICS * 3 if writer is ArrayLoopWriter else (CHECKPOINTS,) * 2
    lots = [topic for topic in (*topics, *often) if topic in topics]
    chosen = random.sample(lots, min(len(lots), random.choice([0, 1, 1, 1, 2, 2, 2, 2, 3, 3])))
    return writer(random, list(dict.fromkeys(chosen)), size).program()
