"""Training the stacks: on Ray Tune, which only `cluster` and `tune` import."""
