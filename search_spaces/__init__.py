"""The shipped search spaces. `sweeper run NAME` finds them here."""
