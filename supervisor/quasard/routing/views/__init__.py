"""What a client sees: one server as it is, or all of them merged."""
