"""Running one job in a fresh process, and recording it in the store."""
