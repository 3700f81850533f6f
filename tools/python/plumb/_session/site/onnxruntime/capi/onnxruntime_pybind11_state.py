"""ONNX Runtime's exceptions, as those that Plumb raises for the same causes."""

from plumb import CompileError, Error, InputError
from plumb._session import *  # noqa: F403

InvalidArgument = InputError
InvalidGraph = InvalidProtobuf = NotImplemented = CompileError
Fail = EPFail = EngineError = RuntimeException = Error
NoSuchFile = NoModel = FileNotFoundError
