"""Stands in for a browser whose user agrees at once: it follows the redirects from a URL."""

import sys
from urllib.request import ProxyHandler, build_opener

build_opener(ProxyHandler({})).open(sys.argv[1], timeout=60).close()
