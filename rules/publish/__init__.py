"""The `final_output` stage: rows, tables, the manifest, checkpoints, exports, and the checks on them."""
