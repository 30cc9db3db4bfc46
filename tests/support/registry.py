"""A fixture that takes back the rules which a test registers."""

import pytest

from s2sgrad.rules.registry import REGISTRY


@pytest.fixture(autouse=True)
def restore_the_registry():
    list(REGISTRY)  # Loads the built-in rules, which must outlive the test.
    entries, standings = dict(REGISTRY._entries), dict(REGISTRY._standings)
    yield
    REGISTRY._entries, REGISTRY._standings = entries, standings
    REGISTRY.version += 1
