"""How an adjoint refuses values that only the backward sweep reveals."""

from s2sgrad.errors import Refusal


class AdjointRefusal(Refusal, Exception):
    """An ordinary exception too, so that one raised on the compiler's stand-ins only leaves a type unknown."""
