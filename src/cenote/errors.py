"""The exception types. Each is also the built-in that a caller would think to catch."""

__all__ = [
    "ArgumentError",
    "CenoteError",
    "DeviceError",
    "DownloadError",
    "FileError",
    "GradientError",
    "UnsupportedError",
]


class CenoteError(Exception):
    """The base of every error that cenote raises on purpose."""


class ArgumentError(CenoteError, ValueError):
    """An argument has a value, shape or dtype that the call cannot use."""


class FileError(CenoteError, ValueError):
    """A file is missing, damaged, unwritable, or not what the call expects."""


class NotAModelError(FileError):
    """A file cannot even be parsed as ONNX. Users catch `FileError`."""


class DownloadError(CenoteError, ConnectionError):
    """Pretrained weights are not on this machine and could not be fetched."""


class UnsupportedError(CenoteError, NotImplementedError):
    """The request makes sense, but cenote or the chosen backend has no code for it."""


class DeviceError(CenoteError, RuntimeError):
    """The device cannot be used on this machine, or has too little memory."""


class GradientError(CenoteError, RuntimeError):
    """A gradient cannot be computed correctly."""
