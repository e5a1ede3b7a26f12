"""The `sandbox` and `exec` sections."""

import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from mcp_specproxy.config.values import AnyCase, Bytes, Names, OneOrMany, Seconds, Section

BackendName = Literal["auto", "bubblewrap", "landlock", "seatbelt", "worktree", "docker", "podman"]

_SHELL_OPERATORS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>&1"}


def _words(command: Any) -> Any:
    words = shlex.split(command) if isinstance(command, str) else command
    if not words:
        raise ValueError("a command cannot be empty")
    operators = _SHELL_OPERATORS.intersection(words) if isinstance(command, str) else None
    if operators:
        raise ValueError(f"{min(operators)!r} needs a shell: list one program with its arguments")
    return words


CommandPattern = Annotated[
    tuple[str, ...],
    BeforeValidator(_words),
    WithJsonSchema({"type": ["string", "array"], "items": {"type": ["string", "number"]}}),
]


class SandboxConfig(Section):
    """How tests and builds are run ahead, in forks of the workspace."""

    backend: Annotated[BackendName, AnyCase] = Field(
        "auto", description="auto is the first of bubblewrap, landlock and seatbelt that passes its proof."
    )
    observe: bool = Field(
        True, description="Record what each run touches. Turn it off for a debugger or LeakSanitizer."
    )
    image: str | None = Field(None, description="For docker and podman: the image in which the server runs.")
    network: bool = Field(False, description="Let a run reach services. What it does there is not undone.")
    ignore: Names = Field((), description="Paths whose changes do not matter, as in .gitignore.")
    inputs: Names = Field((), description="Paths outside the workspace that a run reads, and that matter.")
    writable: Names = Field(
        (), description="Folders outside the workspace that a run may write. That is not undone."
    )
    settle: Seconds = Field(0.05, description="How long edits must have paused before a run starts.")
    timeout: Seconds = Field(900, description="The longest that a run nobody has asked for may take.")
    max_disk: Bytes = Field(10**10, description="The most that one fork may hold.")
    max_forks: int = Field(4, ge=1, description="Forks of one workspace, over all proxies.")

    @model_validator(mode="after")
    def _engines_need_an_image(self) -> Self:
        if self.is_container and not self.image:
            raise ValueError(f"the {self.backend} back end needs an `image`")
        return self

    @property
    def is_container(self) -> bool:
        return self.backend in ("docker", "podman")

    def for_shell(self) -> Self:
        """The same, for commands of the agent's shell. Those run on the host, so no container stands in."""
        return self.model_copy(update={"backend": "auto", "image": None}) if self.is_container else self

    def confined(self) -> Self:
        """The same, for a run of which nothing may last: a proven back end, no network, nothing writable."""
        backend = "auto" if self.backend == "worktree" else self.backend
        return self.model_copy(update={"backend": backend, "network": False, "writable": ()})


class ExecConfig(Section):
    """The commands that `specproxy exec` may run ahead."""

    commands: Annotated[tuple[CommandPattern, ...], OneOrMany] = Field(
        (), description="What may run ahead. Each word is a glob; a last `*` is any further arguments."
    )
    exclude: Annotated[tuple[CommandPattern, ...], OneOrMany] = Field(
        (), description="What never runs ahead, whether it is listed or learned. Written as `commands` is."
    )
    workspace: str | None = Field(
        None, description="Default: the server's, or `$CLAUDE_PROJECT_DIR`, or the proxy's folder."
    )
    ignore_env: Names = Field((), description="Globs of variables that are left out of the key.")

    def lists(self, argv: Sequence[str]) -> bool:
        """Whether a command line matches one of `commands`, and none of `exclude`."""
        return any(_matches(pattern, argv) for pattern in self.commands) and not self.excludes(argv)

    def excludes(self, argv: Sequence[str]) -> bool:
        """Whether a command line matches one of `exclude`."""
        return any(_matches(pattern, argv) for pattern in self.exclude)


def _matches(pattern: Sequence[str], argv: Sequence[str]) -> bool:
    if pattern[-1] == "*":
        pattern = pattern[:-1]
        argv = argv[: len(pattern)]
    return len(argv) == len(pattern) and all(
        word == glob or fnmatchcase(word, glob) for word, glob in zip(argv, pattern, strict=True)
    )
