"""One client's messages: its handshake, its open calls and their dispatch."""
