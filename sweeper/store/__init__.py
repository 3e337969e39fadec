"""Where trials live: a folder, or an object store. docs/store.md gives the format."""
