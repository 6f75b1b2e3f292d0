"""What the sections of the config have in common. This imports no array library."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from dmpy_core.errors import ConfigError, did_you_mean


def as_list(value: Any) -> Any:
    """A text as a list of one, and anything else as it is."""
    return [value] if isinstance(value, str) else value


Columns = Annotated[list[str], BeforeValidator(as_list, json_schema_input_type=list[str] | str)]


class Section(BaseModel):
    """Settings that refuse unknown keys, and numbers that are not finite."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)
    unknown_key: ClassVar[str] = "There is no setting {!r}."

    @classmethod
    def of(cls, options: Mapping[str, Any], settings: Self | None = None) -> Self:
        """The `options` laid over `settings` or the defaults. A wrong one raises `ConfigError`."""
        for key in options.keys() - cls.model_fields.keys():
            raise ConfigError(cls.unknown_key.format(key) + did_you_mean(key, cls.model_fields))
        try:
            return cls.model_validate({**dict(settings or {}), **options})
        except ValidationError as error:
            problem = error.errors()[0]
            # A mistake in how the settings go together has no one key.
            found = f"{problem['loc'][0]} is {problem['input']!r}: " if problem["loc"] else ""
            raise ConfigError(found + problem["msg"]) from None
