"""Registers this server in a host's config."""
