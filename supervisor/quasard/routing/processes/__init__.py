"""One process: its state, and the messages on its connection."""
