"""Choosing among replayed tasks: by their wording, their likeness and the mix that is wanted."""
