"""The experiments that ship with sweeper, written against its public contract."""
