from hypothesis import settings

# The same examples on every run, and no verdict that depends on the machine's load.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")
