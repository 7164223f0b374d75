"""The errors that purerec raises on purpose. The command line prints their message and exits with 2."""


class PurerecError(Exception):
    """Something that the user can put right. The message says what and how."""


class InputError(PurerecError, ValueError):
    """A file, table, array or setting that cannot be used."""


class ModelError(PurerecError):
    """A stored model that is missing, damaged or newer than this release."""


class MissingExtraError(PurerecError, ImportError):
    """A feature whose optional dependencies are not installed."""
