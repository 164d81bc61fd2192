"""One module for each command.

Each module has `main(settings, arguments)`, which `cli/entry.py` calls, and which returns the exit
status. The arguments of all commands are defined in `cli/entry.py`.
"""
