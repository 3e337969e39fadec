def install(*a):
    pass
