"""How a host application turns a caller away."""

from .. import rules
from .refusal import Refusal


class AccessDenied(Exception):
    """Raise it in `HttpApp`'s `principal`, or pass it to `Endpoint.deny`.

    The caller gets `status`, `www_authenticate` as that header, and `reason` in a JSON-RPC error.
    HTTP requires a challenge with 401, so there the header is `Bearer` unless you give another.
    """

    def __init__(
        self,
        reason: str = "This server does not know who is calling.",
        *,
        status: int = 401,
        www_authenticate: str | None = None,
    ) -> None:
        super().__init__(reason)
        if not 400 <= status <= 599 or status == 404:
            # A client takes 404 for the end of its session.
            raise ValueError(f"The status is from 400 to 599, and not 404; got {status!r}.")
        challenge = www_authenticate or ("Bearer" if status == 401 else None)
        if challenge and not (challenge.isascii() and challenge.isprintable()):
            raise ValueError(f"A header holds printable ASCII only; got {challenge!r}.")
        self.reason: str = reason
        self.status: int = status
        self.www_authenticate: str | None = challenge


def refusal_for(denial: AccessDenied) -> Refusal:
    headers = [("www-authenticate", denial.www_authenticate)] if denial.www_authenticate else []
    return Refusal(rules.ACCESS, denial.reason, headers=headers, status=denial.status)
