"""One module for each command. Each has `main(settings, arguments)`, which `entry.py` calls."""
