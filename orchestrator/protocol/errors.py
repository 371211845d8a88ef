"""The two kinds of failure. No message ever quotes a prompt, a weight or sealed code."""

# Here because commands print it, and `--help` must not import the rest of the protocol.
SIMULATED_NOTICE = "SIMULATED: a software TEE stood in for the hardware and protected nothing."


class BlindevalError(Exception):
    """A failure with a stable `reason` for programs, and a cause and next step for people."""

    exit_code = 1

    def __init__(self, reason: str, message: str, advice: str = "") -> None:
        super().__init__(reason, message, advice)
        self.reason = reason
        self.message = message
        self.advice = advice

    @property
    def parts(self) -> list[str]:
        """How a failure travels to another process: the constructor's arguments."""
        return [self.reason, self.message, self.advice]

    def __str__(self) -> str:
        return f"{self.message}. {self.advice}" if self.advice else self.message


class Refused(BlindevalError):
    """A check failed, a peer said no, or a step could not be done."""


class BadInput(BlindevalError):
    """The caller's own file or argument is wrong."""

    exit_code = 2
