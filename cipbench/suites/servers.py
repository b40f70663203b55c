"""Dask's scheduler and worker without their HTTP ports, which anyone could read."""

from typing import Any

import distributed


class _WithoutHttp:
    def start_http_server(self, *_: Any, **__: Any) -> None:
        """Dask starts one even where there is no dashboard."""


class Scheduler(_WithoutHttp, distributed.Scheduler):
    pass


class Worker(_WithoutHttp, distributed.Worker):
    pass


class Nanny(distributed.Nanny):
    """Starts its worker again if that dies."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["worker_class"] = Worker
        super().__init__(*arguments, **options)
