"""Write settings.md from the settings classes: `python docs/make_settings.py`."""

import json
from pathlib import Path

from subspan.engine.settings import RunSettings
from subspan.kg.blend.settings import BlendSettings
from subspan.kg.members.embeddings.settings import GraphSettings, UpdateSettings
from subspan.kg.members.settings import RuleSettings
from subspan.stream.settings import StreamSettings
from subspan.tasks.images import ImageSettings
from subspan.tasks.regression import RegressionSettings

OPENING = """# Settings

Give a setting in a TOML file under its section, with `--set section.key=value`, or from Python as
`settings={"section.key": value}`. Flags win over the file, and the file over a task's own defaults.
An unknown key is refused. This page is written by `docs/make_settings.py`.

The defaults shown are those of `subspan.fit`. A graph's preset and the built-in tasks choose many of their
own, and `run.json` in the run folder lists what was used.
"""
SECTIONS = {f"`{name}`": type(field.default) for name, field in RunSettings.model_fields.items()}
SECTIONS |= {"`task`, for graphs": GraphSettings, "`task`, for regression": RegressionSettings}
SECTIONS |= {"`task`, for images": ImageSettings, "`task`, for streams": StreamSettings, "`update`": UpdateSettings}
SECTIONS |= {"`rules`": RuleSettings, "`blend`": BlendSettings}


def page() -> str:
    """Return the page."""
    lines = [OPENING]
    for title, section in SECTIONS.items():
        lines += [f"## {title}\n\n{section.__doc__}\n", "| Key | Default | Meaning |", "|---|---|---|"]
        for key, field in section.model_fields.items():
            default = "required" if field.is_required() else f"`{json.dumps(field.default)}`".replace("`null`", "")
            meaning = " ".join(field.description.split()).replace("|", "\\|")
            lines.append(f"| `{key}` | {default} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page(), encoding="utf-8")
