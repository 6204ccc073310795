"""The form of errors and warnings."""

LONGEST = 480
"""Characters of a message. A longer one loses its middle, and so keeps the file and the remedy."""


def complaint(kind: str, message: object) -> str:
    """One short line."""
    text = " ".join(str(message).split())
    if len(text) > LONGEST:
        half = (LONGEST - 5) // 2
        text = f"{text[:half]} ... {text[-half:]}"
    return f"gpusvm: {kind}: {text}"
