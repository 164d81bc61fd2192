"""One module for each command, each with `main(settings, arguments)`."""
