"""Guards: the conditions under which one specialisation is right.

They are data (`terms`), with two printers: `checks` makes the function that runs before each call, and
`export.assumptions` writes those that an export must check, for a person to read.
"""
