"""Typed, validated options."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from cipbench.support.errors import InputError, require_choice, unknown


class Options(BaseModel):
    """Subclass this with annotated fields. Every field needs a default."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
    former_names: ClassVar[dict[str, str]] = {}
    """Today's name for each option that stored models and users' suites may know by another."""

    @classmethod
    def parse(cls, owner: str, values: Mapping[str, Any]) -> Self:
        """Validate values that may have been typed as text, such as `2e6` or `true`."""
        for key in values:
            require_choice(f"{owner} option", key, cls.model_fields)
        typed = {key: cls._from_text(key, value) for key, value in values.items()}
        nulls = [k for k in typed if typed[k] is None and cls.model_fields[k].default is None]
        try:
            return cls(**{key: value for key, value in typed.items() if key not in nulls})
        except ValidationError as errors:
            error = errors.errors()[0]
        if not error["loc"]:
            raise InputError(f"Options of {owner}: {error['msg'].removeprefix('Value error, ')}")
        key = str(error["loc"][0])
        if error["type"] == "literal_error":
            forms = get_args(cls.model_fields[key].annotation)
            choices = (
                str(one)
                for form in forms
                for one in get_args(form) or [form]
                if one is not type(None)
            )
            raise unknown(f"{owner}.{key}", str(error["input"]), choices)
        raise InputError(f"Option {owner}.{key}={values.get(key)!s:.200}: {error['msg']}.")

    @classmethod
    def _from_text(cls, key: str, value: Any) -> Any:
        annotation = cls.model_fields[key].annotation
        if isinstance(value, str) and str not in (annotation, *get_args(annotation)):
            with suppress(ValueError, RecursionError):
                return json.loads(value)
        return value
