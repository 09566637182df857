"""Runs MCP servers once, keeps them alive, and lets every agent share them."""

__version__ = "0.2.0"
