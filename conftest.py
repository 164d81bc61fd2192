pytest_plugins = ["rig"]  # In tests/support, for the tests and the benchmarks alike.
