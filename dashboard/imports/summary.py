"""What an import did. It needs no Django, since the command reads it from another host too."""

from pydantic import Field

from perfci.formats.summary import Stored


class ImportSummary(Stored):
    pooled: int = Field(0, description="Points that had an import already, and now show both.")
    import_id: int | None = Field(None, description="Null where nothing was stored.")
