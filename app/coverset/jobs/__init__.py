"""Work that outlasts its request: the queue, the worker, and the kinds of job."""
