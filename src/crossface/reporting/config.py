"""The `report.*` config section."""

from pydantic import field_validator

from crossface.data.tables.parsing import normalize_column_name
from crossface.validation import ConfigModel


class ReportConfig(ConfigModel):
    """The keys that `conf/report.yaml` documents. The defaults apply to stored runs that lack them."""

    enabled: bool = True
    faces: bool = True
    protocol: str | None = None
    by: list[str] | None = None

    @field_validator("by", mode="before")
    @classmethod
    def _normalize_columns(cls, columns: object) -> object:
        columns = [columns] if isinstance(columns, str) else columns
        return [normalize_column_name(str(column)) for column in columns] if isinstance(columns, list) else columns
