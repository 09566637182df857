"""One entry of the file: which processes run, and which client uses which."""
