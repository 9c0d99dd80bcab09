"""Reading the files that users write: text, JSON and YAML, with every mistake placed and explained."""
