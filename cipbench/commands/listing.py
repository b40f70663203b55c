from typing import Any, Literal, get_args, get_origin

from pydantic_core import to_jsonable_python

from cipbench.interfaces.options import Options
from cipbench.registry import registry


def list_plugins() -> dict[str, Any]:
    """The installed `problems`, `methods` and `scores`, and any `broken` plugins."""
    found = registry()
    return {
        "problems": {
            name: {"summary": cls.summary(), "options": _describe(cls.Options, "problem")}
            for name, cls in sorted(found.problems.items())
        },
        "methods": {
            name: {
                "summary": cls.summary(),
                "needs": sorted(cls.needs),
                "traits": sorted(cls.traits),
                "options": _describe(cls.FitOptions, "fit")
                | _describe(cls.SampleOptions, "sample"),
            }
            for name, cls in sorted(found.methods.items())
        },
        "scores": {
            name: {"summary": cls.summary(), "needs": sorted(cls.needs), "options": {}}
            for name, cls in sorted(found.scores.items())
        },
        "broken": dict(found.broken),
    }


def _describe(options: type[Options], affects: str) -> dict[str, dict[str, Any]]:
    return {
        key: {
            "default": to_jsonable_python(
                field.get_default(call_default_factory=True), fallback=repr
            ),
            "choices": get_args(field.annotation)
            if get_origin(field.annotation) is Literal
            else (),
            "affects": affects,
            "description": field.description or "",
        }
        for key, field in options.model_fields.items()
    }
