"""The outcome of a set of checks."""

from collections.abc import Callable
from dataclasses import dataclass, field

from cipbench.support.errors import located


class Fault(Exception):
    """What is wrong with a plugin, and how to mend it."""


def require(holds: object, fault: str) -> None:
    if not holds:
        raise Fault(fault)


@dataclass
class Report:
    subject: str
    outcomes: dict[str, str | None] = field(default_factory=dict)
    """By check: None if it passed, or else the fault and its remedy."""

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def failures(self) -> dict[str, str]:
        return {name: fault for name, fault in self.outcomes.items() if fault}

    def attempt(self, check: Callable[[], None]) -> bool:
        name = check.__name__.replace("_", " ")
        try:
            check()
            self.outcomes[name] = None
        except Fault as fault:
            self.outcomes[name] = str(fault)
        except (Exception, SystemExit) as error:
            self.outcomes[name] = located(error)
        return self.outcomes[name] is None

    def __str__(self) -> str:
        lines = [
            f"  FAILED  {name}: {fault}" if fault else f"  ok      {name}"
            for name, fault in self.outcomes.items()
        ]
        verdict = "passed" if self.passed else f"{len(self.failures)} failed"
        return "\n".join([f"{self.subject}: {verdict}", *lines])
