"""Where a file, task or score came from, what depends on an input, and how two runs differ.

Answers are read from a run's published files and its trace, so they hold wherever the run was pulled to.
pyarrow is imported where it is used: many answers need no table.
"""
