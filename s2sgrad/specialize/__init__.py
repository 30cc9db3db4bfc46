"""From the core language to typed IR: types reveal callees, which are lowered and inlined in turn.

`core` interprets and asks a table of handlers. `ops` builds typed ops. The other packages are extensions, which fill
that table, and `entry.specialize` runs it all to a fixed point.
"""
