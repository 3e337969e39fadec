"""Python imports this as it starts, in each process of a command on the simulated machine."""

from tests.simulated_gpu import machine

machine.start()
