"""Modules that take the place of a library within a `command:` trial."""
