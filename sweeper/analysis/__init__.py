"""Reading a sweep out of the store. It imports no trainable."""
