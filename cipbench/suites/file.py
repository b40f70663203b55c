"""The suite file."""

import math
import re
from collections import ChainMap
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from cipbench.support.defaults import PRESET
from cipbench.support.errors import InputError, require_choice

MOST_BYTES, MOST_DEPTH, MOST_VALUES = 2**20, 32, 10**5


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _printable(text: str) -> str:
    if not text.isprintable():
        raise InputError("Expected one line, as this goes into the job script.")
    return text


def _word(text: str) -> str:
    if not re.fullmatch(r"[\w.,:@+/-]+", text):
        raise InputError("Expected one word, as this goes into the job script.")
    return text


def _megabytes(text: str) -> str:
    """As sbatch counts: in powers of 1024, and a bare number is megabytes."""
    if not (size := re.fullmatch(r"(\d+\.?\d*) ?(?:([KMGT])(?:i?B)?)?", text, re.IGNORECASE)):
        raise InputError("Expected a size such as 32GB, as this goes into the job script.")
    power = "KMGT".index((size[2] or "M").upper()) - 1
    return f"{math.ceil(float(size[1]) * 1024**power)}M"


Several = BeforeValidator(_listed)
Line = Annotated[str, AfterValidator(_printable)]
Word = Annotated[str, AfterValidator(_word)]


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
    memory: Annotated[str, AfterValidator(_megabytes)] | None = None
    walltime: Word = "01:00:00"
    queue: Word | None = None
    account: Word | None = None
    interface: Word | None = None
    gpu: bool = False
    directives: Annotated[list[Line], Several] = []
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
        own = super().construct_mapping(node, deep)
        shared = _listed(own.pop("<<", []))  # YAML's merge key, whose first mapping wins
        if not all(isinstance(mapping, dict) for mapping in shared):
            raise yaml.MarkedYAMLError(problem="<< takes mappings", problem_mark=node.start_mark)
        return dict(ChainMap(own, *shared))


def _require_modest(path: Path, text: bytes) -> None:
    """Before anything is built: a few aliases of aliases can stand for billions of values."""
    count, opened, sizes = 0, [], {}
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            sizes[event.anchor] = MOST_VALUES  # if it is to hold itself
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = count - start
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MOST_DEPTH or count > MOST_VALUES:
            raise InputError(
                f"{path}: a suite may nest {MOST_DEPTH} deep and hold {MOST_VALUES} values, "
                "counting each alias as what it stands for."
            )


def read_suite(path: Path) -> Suite:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path}: a suite file may have at most {MOST_BYTES} bytes.")
        _require_modest(path, text := path.read_bytes())
        return Suite.model_validate(yaml.load(text, _Loader))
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
