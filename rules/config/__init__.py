"""The generation config: its keys, and the rules that hold between them."""
