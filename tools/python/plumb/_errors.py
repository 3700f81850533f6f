"""The exceptions. Each one's text is Plumb's sentence, which names the cause."""


class Error(Exception):
    """Any failure of Plumb's."""


class CompileError(Error):
    """The compiler refused a model or an option, or is not installed."""


class InputError(Error, TypeError, ValueError):
    """A call's inputs do not suit the model: in number, name, type, shape or value."""


class StateFullError(InputError):
    """A call would make a cache longer than its state's capacity. The state is as it was."""


class CancelledError(Error):
    """A session's run was ended by `RunOptions.terminate`."""
