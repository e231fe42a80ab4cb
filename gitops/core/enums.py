"""The base class of the enums whose members reach users of the Python API."""

from enum import StrEnum

from yaml.representer import Representer, SafeRepresenter


class PlainStrEnum(StrEnum):
    """Its members look like plain strings to `repr` and to PyYAML, whose safe dumpers refuse an ordinary StrEnum."""

    def __repr__(self) -> str:
        return repr(self.value)


for _representer in (SafeRepresenter, Representer):
    _representer.add_multi_representer(PlainStrEnum, lambda dumper, member: dumper.represent_str(member.value))
