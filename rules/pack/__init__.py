"""Oracle packs: their formats, their snapshot, and what `prepare` makes of them."""
