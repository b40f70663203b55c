"""How the runner calls a plugin's code."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from cipbench.interfaces.plugin import Plugin
from cipbench.registry import registry
from cipbench.store.origins import is_built_in
from cipbench.store.source import overlook_changes, reach_of
from cipbench.support.errors import RunError, located
from cipbench.support.process import isolated
from cipbench.support.seeds import global_seed, stream


@contextmanager
def running(cls: type[Plugin], *others: type[Plugin]) -> Iterator[None]:
    """Whatever the plugin, or the `others` that it calls, do to the process ends here."""
    own = [one for one in (*others, cls) if not is_built_in(one)]
    registry().prefer(*own)
    before = [reach_of(one) for one in own]
    try:
        with isolated(cls.torch_settings if cls in own else {}):
            yield
    except SystemExit as error:
        raise RunError(f"'{cls.name}' tried to end the program: {located(error)}") from error
    finally:
        for one, reach in zip(own, before, strict=True):
            overlook_changes(reach, reach_of(one))


def seeded(
    cls: type[Plugin], *name: str | int, device: str = "cpu"
) -> AbstractContextManager[None]:
    """Seed the global generators for a user's plugin, so that its results repeat if it draws
    from them. The built-in ones do not."""
    return nullcontext() if is_built_in(cls) else global_seed(stream("global", *name), device)
