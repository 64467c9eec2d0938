"""Find the family of a model."""

from subspan.kg.families.blend import BlendFamily, RulesFamily
from subspan.kg.families.embeddings import EmbeddingsFamily
from subspan.kg.families.family import Family
from subspan.runs.settings import Table

_FAMILIES: dict[str, Family] = {"blend": BlendFamily(), "rules": RulesFamily()}


def model_in(settings: Table) -> str:
    """Return the model that unchecked settings name, in lower case, or "" if they name none."""
    task = settings.get("task")
    return str(task.get("model", "")).lower() if isinstance(task, dict) else ""


def family_of(settings: Table) -> Family:
    """Return the family of the model that the settings name. The default is an embedding model."""
    return _FAMILIES.get(model_in(settings), EmbeddingsFamily())
