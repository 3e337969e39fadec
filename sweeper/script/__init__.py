"""What runs inside a `command:` trial. A script imports these as top-level modules."""
