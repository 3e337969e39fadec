"""What a trainable is written against. `sweeper` exports it."""
