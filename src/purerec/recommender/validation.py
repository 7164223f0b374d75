"""The base of rules, arms and settings: pydantic checks them, and its errors are put in plain words."""

import math
import os
import re
import sys
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import PydanticKnownError

from purerec.runtime.errors import InputError

STRICT_KEYS = ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)
_QUOTED_OR_ODD_SPACE = re.compile(
    r"""(?s)"{3}.*?"{3}|'{3}.*?'{3}|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|#[^\n]*"""
    r"|(?P<space>[\xa0\u2000-\u200b\u202f\u205f\u3000])"
)


def is_number(value: object) -> bool:
    if isinstance(value, int):  # A huge one cannot be made a float.
        return not isinstance(value, bool) and abs(value) <= sys.float_info.max
    return isinstance(value, Real) and math.isfinite(value)


def _number(value: object) -> object:
    """Pydantic's strict mode refuses NumPy's numbers, and its lax mode takes True and "2"."""
    if not is_number(value):
        raise PydanticKnownError("float_type")
    return value


Number = BeforeValidator(_number)
Share = Annotated[float, Field(ge=0, le=1), Number]
A_SHARE = "a number from 0 to 1, without quotes: 0.4 for 40%"


class _RaisesInputError(type):
    def __call__(cls, *args: Any, **keywords: Any) -> Any:
        try:
            return super().__call__(*args, **keywords)
        except ValidationError as error:
            raise error.errors()[0]["ctx"]["error"] from None


class Validated(metaclass=_RaisesInputError):
    """For a pydantic dataclass. A field's `description` finishes the sentence "Give ..." of its error."""

    @model_validator(mode="wrap")
    @classmethod
    def _with_plain_errors(cls, given: object, validate: Callable[[object], Self]) -> Self:
        try:
            return validate(given)
        except ValidationError as error:
            fields = getattr(cls, "__pydantic_fields__", {})
            descriptions = {name: field.description for name, field in fields.items() if not field.exclude}
            raise InputError(_plain_message(error, descriptions)) from None


def _plain_message(error: ValidationError, descriptions: dict[str, str | None]) -> str:
    # A misspelt key also makes one missing. The spelling is the cause, so report that.
    problem = min(error.errors(), key=lambda problem: problem["type"] != "unexpected_keyword_argument")
    key, *inner = problem["loc"] or ("",)
    if problem["type"] == "value_error":
        place = " ".join([str(key), *(str(part + 1) if isinstance(part, int) else repr(part) for part in inner)])
        return f"{place}: {problem['ctx']['error']}" if place else str(problem["ctx"]["error"])
    if not key and key != 0:
        return f"{problem['input']!r} is not a table. Give one with the keys {', '.join(descriptions)}."
    if problem["type"] == "unexpected_keyword_argument":
        return f"unknown key {key!r}.{suggestion(str(key), descriptions)} The keys are {', '.join(descriptions)}."
    key = list(descriptions)[min(key, len(descriptions) - 1)] if isinstance(key, int) else key
    remedy = f"Give {descriptions[key]}" if descriptions[key] else problem["msg"]
    return f"{key} is {'missing' if problem['type'] == 'missing' else repr(problem['input'])}. {remedy}."


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the nearest known spelling, or nothing."""
    spellings = {name.casefold(): name for name in known}
    nearest = get_close_matches(wrong.casefold(), spellings, n=1)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""


def with_plain_spaces(toml: str) -> str:
    """Text pasted from a page may hold no-break or zero-width spaces, which TOML allows only within quotes."""
    return _QUOTED_OR_ODD_SPACE.sub(lambda found: " " if found["space"] else found[0], toml)


@contextmanager
def toml_file(path: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """The file's keys. An error raised while they are used names the file."""
    try:
        yield tomllib.loads(with_plain_spaces(Path(path).read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. Check the path.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
