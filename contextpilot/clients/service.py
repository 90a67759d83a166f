"""The health check and shutdown that every client of a service has."""

from typing import Protocol, runtime_checkable


@runtime_checkable
class Service(Protocol):
    async def check(self) -> None:
        """Make a real, small request. Raises `UserError` for a wrong setting, and `ServiceError` for an outage."""
        ...

    async def aclose(self) -> None: ...
