"""ONNX Runtime's exceptions, with its codes, and which of them each of cenote's becomes."""

from typing import Self

from cenote.errors import ArgumentError, CenoteError, FileError, NotAModelError, UnsupportedError


class Status(CenoteError):
    code = ""

    @classmethod
    def saying(cls, problem: object) -> Self:
        return cls(f"[ONNXRuntimeError] : {cls.code} : {problem}")


class Fail(Status):
    code = "1 : FAIL"


class InvalidArgument(Status):
    code = "2 : INVALID_ARGUMENT"


class NoSuchFile(Status):
    code = "3 : NO_SUCHFILE"


class NoModel(Status):
    code = "4 : NO_MODEL"


class EngineError(Status):
    code = "5 : ENGINE_ERROR"


class RuntimeException(Status):
    code = "6 : RUNTIME_EXCEPTION"


class InvalidProtobuf(Status):
    code = "7 : INVALID_PROTOBUF"


class ModelLoaded(Status):
    code = "8 : MODEL_LOADED"


class NotImplemented(Status):
    code = "9 : NOT_IMPLEMENTED"


class InvalidGraph(Status):
    code = "10 : INVALID_GRAPH"


class EPFail(Status):
    code = "11 : EP_FAIL"


class ModelLoadCanceled(Status):
    """Like the three below, it is only there to be caught."""


class ModelRequiresCompilation(Status):
    pass


class NotFound(Status):
    pass


class DeviceReset(Status):
    pass


_STATUSES: dict[type[CenoteError], type[Status]] = {
    ArgumentError: InvalidArgument,
    NotAModelError: InvalidProtobuf,
    FileError: InvalidGraph,
    UnsupportedError: NotImplemented,
}


def status_of(error: CenoteError) -> Status:
    return _STATUSES.get(type(error), Fail).saying(error)
