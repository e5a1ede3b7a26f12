"""What `doctor` reports of one part of the set-up."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Finding:
    """The outcome of one check, with its fix if it needs one."""

    part: str
    status: Literal["ok", "off", "warning", "problem"]
    """A warning costs savings. A problem breaks something that the user has set up."""
    detail: str
    fix: str | None = None
