"""The suite file."""

from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from cipbench.commands.defaults import PRESET
from cipbench.errors import InputError, require_choice

MOST_BYTES = 2**20


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Several = BeforeValidator(_listed)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if isinstance(values, str) and "name" in cls.model_fields:
            return {"name": values}
        if not isinstance(values, dict):
            raise InputError(f"Expected the keys {', '.join(cls.model_fields)}.")
        for key in values:
            require_choice("key", key, cls.model_fields)
        return {key: value for key, value in values.items() if value is not None}


class ProblemEntry(Section):
    name: str
    options: dict[str, Any] = {}


class MethodEntry(ProblemEntry):
    label: str | None = None
    problems: Annotated[list[str], Several] = []
    seeds: Annotated[list[int], Several] = []


class Slurm(Section):
    """One worker for each job."""

    jobs: int = Field(ge=1, le=10**4)
    cores: int = Field(ge=1)
    memory: str
    walltime: str = "01:00:00"
    queue: str | None = None
    account: str | None = None
    interface: str | None = None
    gpu: bool = False
    directives: Annotated[list[str], Several] = []
    prologue: Annotated[list[str], Several] = []


class Suite(Section):
    problems: Annotated[list[ProblemEntry], Several, Field(min_length=1)]
    methods: Annotated[list[MethodEntry], Several, Field(min_length=1)]
    seeds: Annotated[list[int], Several, Field(min_length=1)] = [0]
    preset: str = PRESET
    split: Literal["test", "validation"] = "test"
    plugins: Annotated[list[str], Several] = []
    timeout: float | None = Field(None, gt=0, le=10**8)
    memory: ByteSize | None = Field(None, ge=10**8)
    threads: int | None = Field(None, ge=1, le=1024)
    slurm: Slurm | None = None


class _Loader(yaml.BaseLoader):
    """Leaves every value as text, for its key's own type to read. YAML's guesses would make
    text of 1e-4, a number of 1:00:00 and false of `no`."""

    def construct_scalar(self, node: Any) -> Any:
        return None if not node.style and node.value in ("", "~", "null") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if not (isinstance(key.value, str) and key.value) or key.value in seen:
                problem = f"the key {key.value!r:.40} is repeated, or is not a word"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_suite(path: Path) -> Suite:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path}: a suite file may have at most {MOST_BYTES} bytes.")
        return Suite.model_validate(yaml.load(path.read_bytes(), _Loader))
    except OSError as error:
        raise InputError(f"Cannot read the suite {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not Unicode text: {' '.join(str(error).split())}") from None
    except ValidationError as errors:
        first = errors.errors()[0]
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
    cause = first["msg"].removeprefix("Value error, ").rstrip(".")
    raise InputError(f"{path}: {place.lstrip('.') + ': ' if place else ''}{cause}.")
