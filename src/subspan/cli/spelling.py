"""The library names an option as Python spells it, in backticks. Here that becomes its flag."""

import re

_OTHER_NAMES = {"settings": "set", "roles": "role", "kinds": "kind"}
# The first alternative matches the user's own text, which messages put in quotes.
_MENTION = re.compile(
    r"""(?<!\w)'[^'\n]*'(?!\w)|(?<![^\s(])`(?P<name>[a-z_]+)(?:=(?P<value>[^`]+))?`"""
)
_ENTRY = re.compile(r'\{"(.*)": "?(.*?)"?\}')


def flag_of(option: str) -> str:
    """Return the flag of a Python option."""
    return "--" + _OTHER_NAMES.get(option, option).replace("_", "-")


def as_flags(message: str) -> str:
    """Respell the options that a message names."""

    def respelled(match: re.Match[str]) -> str:
        name, value = match.group("name", "value")
        if not name:
            return match[0]
        flag = flag_of(name)
        if value in (None, "True"):
            return flag
        if value == "False":
            return f"--no-{flag[2:]}"
        if entry := _ENTRY.fullmatch(value):
            value = f'"{entry[1]}={entry[2]}"'
        text = value.strip('"')
        needs_quotes = not re.fullmatch(r"[\w.,:/@%+=-]+", text)
        return f"{flag} {value if needs_quotes else text}"

    return _MENTION.sub(respelled, message)
