"""The one place in which the bytes of a text file become text."""


def text_of(data: bytes, errors: str = "strict") -> str:
    return data.decode("utf-8-sig", errors)


def without_mark(data: bytes) -> bytes:
    """The bytes of the text, without a byte order mark, for a reader that takes bytes and judges them itself."""
    return text_of(data, "surrogateescape").encode(errors="surrogateescape")


def start_of_text(head: bytes) -> int:
    """The offset at which such a reader begins."""
    return len(head[:4]) - len(without_mark(head[:4]))
