from cipbench.checks.report import Report
from cipbench.registry import MethodLike, ProblemLike, registry
from cipbench.runs.plan import Settings, plan_cells, plan_task, require_scopes
from cipbench.runs.plugins import seeded
from cipbench.support.errors import InputError


def check(
    *,
    method: MethodLike | None = None,
    problem: ProblemLike | None = None,
    preset: str = "smoke",
    settings: Settings | None = None,
    device: str = "auto",
) -> Report:
    """Run the conformance suite on a problem, or on a method (on `problem`, if given too).

    In pytest: `assert report.passed, str(report)`. Nothing is stored.
    """
    settings = settings or {}
    if method is None:
        if problem is None:
            raise InputError("Name what to check, with --method or --problem.")
        require_scopes(settings, ["problem"])
        task = plan_task(problem, preset, settings)

        from cipbench.checks.problems import ProblemChecks

        with task.running(), seeded(type(task.problem), "check"):
            return ProblemChecks(task.scored).run()

    method = registry().method(method)
    grounds = [cls for cls in registry().problems.values() if "proving_ground" in vars(cls)]
    grounds.sort(key=lambda cls: cls.proving_ground)
    for candidate in grounds if problem is None else [problem]:
        task = plan_task(candidate, preset, settings)
        if method.needs <= task.problem.offers():
            break
    [cell] = plan_cells(task, [method], 0, settings)

    from cipbench.checks.methods import MethodChecks
    from cipbench.runs.machine import Machine

    return MethodChecks(cell, Machine.detect(device).device).run()
