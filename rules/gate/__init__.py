"""The Gold gate: what a pack must prove before it may generate. One module a check, named as the check is."""
