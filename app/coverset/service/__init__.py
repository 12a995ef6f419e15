"""The use cases, which the API and the command line share."""
