"""An OpenAPI description as a page that needs no network."""

from collections.abc import Iterator, Mapping
from typing import Any

from bvcr.markup import text
from bvcr.pages import charts, page

Schema = Mapping[str, Any]


def reference_page(description: Schema) -> str:
    operations = [
        _operation(f"{method.upper()} {path}", operation)
        for path, methods in description["paths"].items()
        for method, operation in methods.items()
    ]
    shapes = [
        f"<h2>{name}</h2>{_table('Field', {field: (x, x) for field, x in shape['properties'].items()})}"
        for name, shape in description["components"]["schemas"].items()
    ]
    link = '<p>For programs: <a href="openapi.json">openapi.json</a></p>'
    return page("The bvcr API", f"Version {description['info']['version']}.", [link, *operations, *shapes])


def _operation(title: str, operation: Schema) -> str:
    def responses() -> Iterator[list[str]]:
        for status, response in operation["responses"].items():
            (content,) = response["content"].values()
            yield [status, _type(content["schema"]), text(response["description"])]

    parameters = {x["name"]: (x["schema"], x) for x in operation.get("parameters", ())}
    return (
        f"<h2>{title}</h2><p>{text(operation['description'])}</p>"
        f"{_table('Parameter', parameters) * bool(parameters)}"
        f"{charts.table(['Status', 'Body', ''], responses())}"
    )


def _table(kind: str, entries: Mapping[str, tuple[Schema, Schema]]) -> str:
    """Each entry is a schema, and what describes it."""
    rows = (
        [name, _type(schema), text(about.get("description", ""))] for name, (schema, about) in entries.items()
    )
    return charts.table([kind, "Type", ""], rows)


def _type(schema: Schema) -> str:
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    name = schema.get("$ref", "").rpartition("/")[2] or ", ".join(schema.get("enum", ())) or schema["type"]
    return name + (f", default {schema['default']}" if "default" in schema else "")
