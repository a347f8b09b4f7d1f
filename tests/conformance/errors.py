"""The error that ends a case before its answers can be compared."""


class OutputError(Exception):
    """The output was not built, would not work once installed, or asks for something that the suite cannot model."""
