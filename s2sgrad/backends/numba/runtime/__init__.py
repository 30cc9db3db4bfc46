"""What a kernel calls and holds while it runs: instructions, memory, tapes and threads. It needs no compiler."""
