"""Make kernels check each element that they touch, which they otherwise take on trust."""

import pytest


class StrayAccess(BaseException):
    """After any ordinary exception, a kernel's statements would quietly run in Python."""


def check_every_access(monkeypatch):
    intrinsics = pytest.importorskip("s2sgrad.native.intrinsics")
    element = intrinsics.Call.element

    def checked(call, grid, index):
        for axis, position in enumerate([index] if index.type == intrinsics.WORD else call.items(index)):
            call.fail_unless(call.b.icmp_unsigned("<", position, call.b.extract_value(grid, [1, axis])), StrayAccess)
        return element(call, grid, index)

    monkeypatch.setattr(intrinsics.Call, "element", checked)
    monkeypatch.setenv("S2SGRAD_CACHE", "off")
