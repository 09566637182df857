"""The few Windows calls that the standard library does not wrap."""

from __future__ import annotations

import _winapi
import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Iterator
from ctypes import byref, c_ulong, c_void_p, c_wchar_p

assert sys.platform == "win32"

_library = functools.cache(functools.partial(ctypes.WinDLL, use_last_error=True))


def call(library: str, name: str, *args: object) -> int:
    """Call a function that returns a handle or BOOL, with zero for failure. Raises OSError.

    Handles must be passed as `c_void_p`, or they would be cut to 32 bits.
    """
    if not (result := status(library, name, *args)):
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def status(library: str, name: str, *args: object) -> int:
    # The result is a C int; kernel handles have only 32 significant bits.
    function: Callable[..., int] = getattr(_library(library), name)
    return function(*args)


def cancel_and_close(handle: int) -> None:
    """Close `handle`, and wake every read or write that is waiting on it."""
    status("kernel32", "CancelIoEx", c_void_p(handle), None)
    _winapi.CloseHandle(handle)


@contextlib.contextmanager
def own_token() -> Iterator[c_void_p]:
    token, query_and_duplicate = c_void_p(), 0x8 | 0x2
    process = c_void_p(_winapi.GetCurrentProcess())
    call("advapi32", "OpenProcessToken", process, query_and_duplicate, byref(token))
    try:
        yield token
    finally:
        call("kernel32", "CloseHandle", token)


@functools.cache
def own_sid() -> str:
    token_user, buffer = 1, ctypes.create_string_buffer(256)
    with own_token() as token:
        size = byref(c_ulong())
        call("advapi32", "GetTokenInformation", token, token_user, buffer, len(buffer), size)
    return _sid_text(c_void_p.from_buffer(buffer))


def owner_sid(handle: int) -> str:
    owner, descriptor, kernel_object, owner_only = c_void_p(), c_void_p(), 6, 1
    outputs = byref(owner), None, None, None, byref(descriptor)
    if code := status(
        "advapi32", "GetSecurityInfo", c_void_p(handle), kernel_object, owner_only, *outputs
    ):
        raise ctypes.WinError(code)
    try:
        return _sid_text(owner)
    finally:
        status("kernel32", "LocalFree", descriptor)


def _sid_text(sid: c_void_p) -> str:
    text = c_wchar_p()
    call("advapi32", "ConvertSidToStringSidW", sid, byref(text))
    try:
        return text.value or ""
    finally:
        status("kernel32", "LocalFree", text)


class SecurityAttributes(ctypes.Structure):
    """Win32's SECURITY_ATTRIBUTES."""

    _fields_ = (("length", c_ulong), ("descriptor", c_void_p), ("inherit", ctypes.c_int))


@functools.cache
def owner_only() -> SecurityAttributes:
    """For an object that this user owns and nobody else may open. By default, all may read."""
    descriptor, revision = c_void_p(), 1
    call(
        "advapi32",
        "ConvertStringSecurityDescriptorToSecurityDescriptorW",
        f"O:{own_sid()}D:P(A;;GA;;;{own_sid()})",
        revision,
        byref(descriptor),
        None,
    )
    return SecurityAttributes(ctypes.sizeof(SecurityAttributes), descriptor, False)
