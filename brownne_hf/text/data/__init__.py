"""From files, data sets and Python objects to checked examples. `load` and `memory` are the ways in.

Nothing is imported here: the command line reads `options` before it loads anything heavy.
"""
