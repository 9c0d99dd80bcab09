"""From templates to replayed tasks: one module a stage, named as the stage is, and their shared parts."""
