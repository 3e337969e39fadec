"""MLflow, kept as a view of the store by the sweep's driver."""
