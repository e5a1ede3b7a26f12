"""Whether the sandbox back ends that the config uses work on this machine."""

from collections.abc import Iterator

from mcp_specproxy.cli.doctor.finding import Finding
from mcp_specproxy.clients.catalog import CLAUDE_CODE
from mcp_specproxy.config.root import Config
from mcp_specproxy.config.sandbox import SandboxConfig
from mcp_specproxy.errors import UserError
from mcp_specproxy.sandboxed.setup import (
    cost_of_not_observing,
    describe_backend,
    proven_backend,
)
from specproxy_sandbox.containers.engine import EngineUnavailable


def check_sandboxes(config: Config, *, learns: bool = False) -> Iterator[Finding]:
    """Check that each sandbox back end in use works here. `learns` says that learned checks need one."""
    servers = [config.defaults, *(server.over(config.defaults) for server in config.servers.values())]
    used = [server.sandbox for server in servers if server.uses_sandbox]
    for_shell = []
    if config.exec.commands:
        has_own = "exec" in config.servers
        for_shell = [config.server("exec").sandbox] if has_own else [server.sandbox for server in servers]
        used += [settings.for_shell() for settings in for_shell]
    if learns:
        for_shell.append(config.server("exec").sandbox)
        used.append(for_shell[-1].for_shell().confined())
    for engine in sorted({settings.backend for settings in for_shell if settings.is_container}):
        detail = f"shell commands run on this machine, so `exec` and checks use `backend: auto`, not {engine}"
        yield Finding("sandbox", "ok", detail)
    if not used:
        fix = f"run `specproxy install --client {CLAUDE_CODE} --scope project --checks` for quicker tests"
        yield Finding("sandbox", "off", "no tool has mode sandbox, and no shell command runs ahead", fix)
    for settings in dict.fromkeys(used):
        yield from check_sandbox(settings)


def check_sandbox(settings: SandboxConfig) -> Iterator[Finding]:
    """Prove one back end, and say what it lacks."""
    try:
        backend = proven_backend(settings)
    except UserError as error:
        yield _sandbox_problem(error, settings)
        return
    if backend.name == "worktree":
        fix = "use `backend: auto`, so that the kernel keeps a guess from your files and services"
        yield Finding("sandbox", "warning", describe_backend(backend, settings), fix)
    else:
        yield Finding("sandbox", "ok", describe_backend(backend, settings))
    if lacking := cost_of_not_observing(backend, settings):
        yield Finding("sandbox", "warning", *lacking)


def _sandbox_problem(error: UserError, settings: SandboxConfig) -> Finding:
    problem = error.__cause__
    if isinstance(problem, EngineUnavailable):
        detail = f"servers with `backend: {settings.backend}` do not start: {problem.cause}"
        return Finding("sandbox", "problem", detail, problem.fix)
    if settings.is_container:
        fix = "use an image with `sh` and `cp`, whose entrypoint, if any, runs its arguments"
    elif settings.backend == "auto":
        fix = "install what is missing"
    else:
        fix = "install what is missing or use `backend: auto`"
    return Finding("sandbox", "problem", str(error), fix)
