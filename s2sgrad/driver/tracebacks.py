"""Tell where in the user's function an exception in generated code comes from."""

from __future__ import annotations

from s2sgrad.backends.python.link import origin_of


def annotate(error: Exception) -> None:
    """Add a note, which a traceback prints under the message. The exception is otherwise the function's own."""
    origin = origin_of(error.__traceback__)
    if origin is None:
        return
    *callers, last = origin.spans()
    frames = [span.render(caret=False) for span in callers] + [last.render(caret=True)]
    note = "\n".join(["The generated line comes from", *frames])
    if note not in getattr(error, "__notes__", ()):
        error.add_note(note)
