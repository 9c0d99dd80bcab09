"""`bfcl init --from-tools`: a pack to fill in, around a list of tools that a team already has."""
