"""A file a resource. A function's name is its operation id, which generated clients depend on."""
