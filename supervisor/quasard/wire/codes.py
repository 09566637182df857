"""JSON-RPC error codes, and texts. No imports, so that the bridge can share them."""

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

RESOURCE_NOT_FOUND = -32002  # Legacy only.
URL_ELICITATION_REQUIRED = -32042  # Legacy only.
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

# Quasar's own, outside the range that JSON-RPC and MCP reserve.
UNAVAILABLE = 1001  # The call was not run.
OUTCOME_UNKNOWN = 1002  # The server had the call and gave no answer.
TIMED_OUT = 1003
OVER_LIMIT = 1004
SHUTTING_DOWN = 1005  # The call was not run, and the next daemon may run it.
SHUTTING_DOWN_TEXT = "Quasar is stopping; the call was not run"
NO_CLIENT = 1006  # A server's question could not be tied to one client.

# Said once to an agent whose private process has been replaced without anyone asking for that.
STATE_LOST_TEXT = "has restarted and has forgotten what it was told, so repeat any set-up"
# A notification for the bridge alone.
BRIDGE_STATE = "quasar-bridge-state"
