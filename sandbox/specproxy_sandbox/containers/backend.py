"""The Docker and Podman back ends."""

import os

from specproxy_sandbox.backends.interface import Command, Confinement, LaunchPlan
from specproxy_sandbox.containers.engine import ContainerEngine
from specproxy_sandbox.containers.environment import container_environment, hand_over
from specproxy_sandbox.containers.mounts import Mounts
from specproxy_sandbox.errors import Unavailable
from specproxy_sandbox.paths import within

_OPTIONS = (
    *("--rm", "--interactive", "--init", "--pull=never"),
    *("--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
    # SELinux keeps a container from the user's files, unless they are labelled anew for good.
    "--security-opt=label=disable",
    # The engine would keep every result in a file or in the system's journal.
    "--log-driver=none",
    # Podman would wait 10 s for a container that is removed by force.
    "--stop-timeout=0",
)
# A container's own name would differ from one to the next, and resolve to nothing.
_NO_NETWORK = ("--network=none", "--hostname=localhost")


class Container:
    """Builds the command that runs another in a read-only image, with a workspace or its fork mounted.

    Such a run cannot stand in for one on the host. So the `Backend` is `ServerContainers`, which puts the
    real one there too.
    """

    observes = False

    def __init__(self, name: str, confinement: Confinement) -> None:
        """Raises Unavailable without the engine or the image."""
        if not confinement.image:
            raise Unavailable(f"the {name} back end needs an `image`")
        self.name = name
        self.confinement = confinement
        self.engine = ContainerEngine(name, confinement.image)

    def environment(self, command: Command) -> dict[str, str]:
        """The variables that a container of this command gets, besides the image's own."""
        return container_environment(command.env, self.engine.image_environment)

    def launch(self, command: Command, mounts: Mounts, fork_prefix: str, private_prefix: str) -> LaunchPlan:
        """How to start a container. With no `fork_prefix` it has the workspace itself, and full priority."""
        engine = self.engine
        # Never one that was used before: the engine may still be removing that container.
        name = f"specproxy-{os.urandom(8).hex()}"
        variables = hand_over(self.environment(command))
        cwd = os.path.realpath(command.cwd)
        argv = [
            *(engine.program, "run", f"--name={name}", *_OPTIONS),
            *engine.own_options(),
            *(engine.low_priority_options() if fork_prefix else ()),
            *(["--network=host"] if self.confinement.network else _NO_NETWORK),
            *mounts.options(fork_prefix, private_prefix),
            f"--workdir={cwd if within(cwd, *mounts.host_paths) else mounts.workspace.path}",
            *variables.options,
            *("--", engine.image, *variables.before_command, *command.argv),
        ]
        return LaunchPlan(Command(argv, "/", variables.engine_environment), container=engine.handle_for(name))
