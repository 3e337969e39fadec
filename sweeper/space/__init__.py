"""From a search space's file to its points."""
