"""From files or the Hub to checked examples. `load.load_data` is the way in.

Nothing is imported here: the command line reads `settings` and `tasks` before it loads anything heavy.
"""
