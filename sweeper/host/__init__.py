"""This process and this machine: signals, and temporary folders. It needs no library."""
