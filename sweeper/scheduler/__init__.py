"""Which stack runs next, and what becomes of it. Events come in and actions go out, with no Ray and no I/O."""
