"""Pydantic field types for configs, and conversion of validation errors to `InputError`."""

import re
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    model_validator,
)

from klrbench.errors import InputError, suggest_match


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, got the boolean {value!r}")
    return value


def wrap_in_list(value: Any) -> Any:
    """Wrap a scalar `value` in a list. Return None, lists and tuples unchanged."""
    return value if value is None or isinstance(value, list | tuple) else [value]


def parse_numeric_strings(value: Any) -> Any:
    """Recursively convert the strings that YAML leaves unparsed, such as "1e-6" and "None"."""
    if isinstance(value, dict):
        return {key: parse_numeric_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return [parse_numeric_strings(item) for item in value]
    if isinstance(value, str) and re.fullmatch(r"[+-]?(0|[1-9]\d*)", value):
        return int(value)
    if isinstance(value, str) and re.fullmatch(r"[+-]?[\d.]*\d\.?[eE][+-]?\d+", value):
        return float(value)
    return None if value == "None" else value


JsonParameters = Annotated[dict[str, JsonValue], BeforeValidator(parse_numeric_strings)]
FiniteFloat = Annotated[float, BeforeValidator(_reject_boolean), Field(allow_inf_nan=False)]
PositiveFloat = Annotated[FiniteFloat, Field(gt=0)]
NonNegativeInt = Annotated[int, BeforeValidator(_reject_boolean), Field(ge=0)]
UnitIntervalFloat = Annotated[FiniteFloat, Field(ge=0, le=1)]
PositiveInt = Annotated[NonNegativeInt, Field(ge=1)]


class ConfigModel(BaseModel):
    """Base class of config sections: immutable, and rejects unknown keys."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            for key in data:
                if key not in cls.model_fields:
                    raise ValueError(
                        f"unknown key {key!r}; {suggest_match(str(key), cls.model_fields)}"
                    )
        return data


def validate_config[S: ConfigModel](model_class: type[S], data: object) -> S:
    """Validate `data` as `model_class`. Raise `InputError` with the first error's key and value."""
    try:
        return model_class.model_validate(data)
    except ValidationError as error:
        raise InputError(_format_validation_error(error)) from error


def _format_validation_error(error: ValidationError) -> str:
    details = error.errors()[0]
    key = ".".join(
        str(part) for part in details["loc"] if isinstance(part, str) and part != "[key]"
    )
    message = details["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if details["type"] == "missing":
        message = "is required"
    elif details["type"] == "model_type":
        message = f"expected a mapping of keys to values, got {details['input']!r}"
    elif details["type"] in ("too_short", "too_long"):
        message = (
            message.replace("Tuple ", "").replace("Value ", "").replace(" after validation", "")
        )
    elif not isinstance(details["input"], dict | list | tuple) and ", got " not in message:
        message += f" (got {details['input']!r})"
    return f"{key}: {message}" if key else message
