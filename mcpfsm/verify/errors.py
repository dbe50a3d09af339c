"""The ways in which a run ends early."""


class VerifyError(Exception):
    """The verification could not run. The message says why."""


class Unreachable(VerifyError):
    """The peer cannot be reached, or wants no more. If it has been surveyed, there is a report."""


class Gone(Unreachable):
    """Nothing accepts a connection at the server's URL."""


class Stopped(BaseException):
    """The budget is spent, or the run was interrupted.

    It is not an `Exception`, or Hypothesis would take it for a failure and try to shrink it.
    """
