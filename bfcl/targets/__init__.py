"""The target graph: which rules each stage starts, on which inputs. BUILD.md is its manual."""
