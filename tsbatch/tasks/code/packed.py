"""Unpacks LiveCodeBench's tests, which are base64 of zlib of a pickle of one JSON string."""

import base64
import pickletools
import zlib

MAX_UNPACKED_BYTES = 1 << 30

_TEXT_CODES = {"UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"}
_FRAMING_CODES = {"PROTO", "FRAME", "MEMOIZE", "PUT", "BINPUT", "STOP"}
_NOT_PACKED = "they are neither JSON nor LiveCodeBench's packed form"


def is_packed(text: str) -> bool:
    return not text.lstrip().startswith("[")


def unpack(packed: str, limit: int = MAX_UNPACKED_BYTES) -> str:
    """Return the JSON text, or raise ValueError. The pickle is only parsed, so nothing in it can run."""
    decompressor = zlib.decompressobj()
    try:
        pickled = decompressor.decompress(base64.b64decode(packed), limit + 1)
    except (ValueError, zlib.error):
        raise ValueError(_NOT_PACKED) from None
    if len(pickled) > limit:
        raise ValueError(f"they unpack to more than {limit >> 20} MB")
    if not decompressor.eof:
        raise ValueError("they are cut short, as a spreadsheet does to a long cell")
    texts: list[str] = []
    for code, argument, _ in pickletools.genops(pickled):
        if code.name in _TEXT_CODES and not texts:
            texts.append(str(argument))
        elif code.name not in _FRAMING_CODES:
            raise ValueError("their pickle holds something other than one string")
    if not texts:
        raise ValueError("their pickle holds no string")
    return texts[0]


def check_start(packed: str) -> None:
    """Check only the start of tests that are too large to unpack for a check."""
    try:
        zlib.decompressobj().decompress(base64.b64decode("".join(packed[:2048].split())[:1024]), 1 << 16)
    except (ValueError, zlib.error):
        raise ValueError(_NOT_PACKED) from None
