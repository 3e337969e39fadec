"""One run of a sweep. It connects the scheduler to the search, the store and Ray."""
