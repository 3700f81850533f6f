"""Where ONNX Runtime defines its session, which some libraries import from here."""

from plumb._session import *  # noqa: F403
