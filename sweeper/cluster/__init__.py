"""Ray: a private one or a cluster, Tune, submitted jobs and nodes. Ray is imported here alone."""
