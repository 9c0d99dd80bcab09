"""A build engine that knows nothing of benchmarks.

Objects hold bytes under their digest. A rule maps inputs to outputs, and the action cache remembers
each application. The scheduler runs what the cache lacks, and a view shows the result as a directory.
"""
