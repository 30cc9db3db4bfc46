"""From the core language to typed IR: types reveal callees, which are lowered and inlined in turn."""
