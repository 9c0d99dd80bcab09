"""The exit statuses of an evaluation that gives no score."""

CONFIG = 2
SOURCE = 3
CONTAMINATION = 4
ENDPOINT = 5
ORACLE = 6
CONFLICT = 7
