"""From points to trials, and from trials to stacks. Planning trains nothing and fetches nothing."""
