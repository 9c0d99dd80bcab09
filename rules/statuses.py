"""Exit statuses beyond those of `store.errors`, by what is at fault."""

SOURCE = 3  # A benchmark, its pack or a cache does not verify.
CONTAMINATION = 4
ENDPOINT = 5  # A model's server.
ORACLE = 6
CONFLICT = 7  # The output directory holds another result.
