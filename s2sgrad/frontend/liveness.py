"""Which variables may still be read after each step. Only those are merged where paths meet."""

from __future__ import annotations

from s2sgrad.frontend import language
from s2sgrad.frontend.reentry import walk

Live = frozenset[str]


def mark_liveness(body: language.Block, captured: Live) -> Live:
    """Fill in `live` on every step, and give what is live at the start. Captured variables always are."""
    after_block: dict[language.Block, Live] = {}

    def before_all(steps: language.Body, live: Live, exits: Live, rescued: Live) -> Live:
        for step in reversed(steps):
            live = before(step, live, exits, rescued)
        return live

    def before(step: language.Step, live: Live, exits: Live, rescued: Live) -> Live:
        """`exits` is live where a `Leave` may go, and `rescued` where an exception may."""
        step.live = live if exits <= live else live | exits
        match step:
            case language.Read(name=name):
                return live if name in live else live | {name}
            case language.ReadGlobal(name="locals"):
                return live | {each.name for each in walk([body]) if isinstance(each, language.Assign)}
            case language.Assign(name=name):
                return live - {name} if name in live and name not in rescued else live
            case language.Leave(block=block):
                return after_block[block]
            case language.Line(body=steps):
                return before_all(steps, live, exits, rescued)
            case language.Block(body=steps):
                after_block[step] = live
                return before_all(steps, live, step.live, rescued)
            case language.Branch(then=then, otherwise=otherwise):
                return before_all(then, live, exits, rescued) | before_all(otherwise, live, exits, rescued)
            case language.For() | language.While():
                # A trip is the body and then the test, so what the test assigns is carried into the next one.
                test = step.test if isinstance(step, language.While) else []
                # Starting from the last answer keeps nested loops from costing a power of their depth.
                head = heads.get(step, live) | live
                while True:
                    tested = before_all(test, head, exits, rescued)
                    if (found := before_all(step.body, tested, exits, rescued)) <= head:
                        break
                    head |= found
                heads[step], step.live = head, head | tested | exits
                return tested
            case language.Attempt():
                step.rescued = before_all(step.handler, live, exits, rescued) | rescued
                after = before_all(step.otherwise, live, exits, rescued)
                return before_all(step.body, after | step.rescued, exits | step.rescued, step.rescued) | step.rescued
        return live

    heads: dict[language.Step, Live] = {}
    return before(body, captured | {language.RESULT}, frozenset(), captured)
