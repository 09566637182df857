"""The starter server with one note in memory, so that the tour has a server that keeps state."""

from quasar_servers.starter import main, tool

notes = []


@tool(text="string")
def set_note(text):
    """Keep a note."""
    notes.append(text)
    return text


@tool()
def get_note():
    """Read the last note."""
    return notes[-1] if notes else "(none)"


main()
