"""A client process. It sends each request that it reads, and prints the response.

Each request has a new connection, which stays open if the request says "keep".
"""

import http.client
import json
import sys

kept = []
for line in sys.stdin:
    host, port, path, body, headers, keep = json.loads(line)
    connection = http.client.HTTPConnection(host, port)
    connection.request("POST", path, json.dumps(body), headers)
    response = connection.getresponse()
    answer = response.status, response.headers["mcp-session-id"], response.read().decode()
    if keep:
        kept.append(connection)
    else:
        connection.close()
    print(json.dumps(answer), flush=True)
