import gc

gc.set_threshold(100_000)  # The default makes the collector go over pytest's objects all the time.

pytest_plugins = ["rig"]  # In tests/support, for the tests and the benchmarks alike.
