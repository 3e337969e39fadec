"""This process and this machine: signals, and temporary folders."""
