"""The one way in which a tool fails."""


class ToolError(Exception):
    """A tool's failure. It becomes a result with `isError`, so that the model can try again."""
