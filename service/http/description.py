"""The OpenAPI document, and a page that shows it with no script and nothing from elsewhere."""

import json
from html import escape
from typing import Any

from fastapi import FastAPI
from fastapi.responses import HTMLResponse

from service.http.conventions import ProblemDocument

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
details { border-top: 1px solid #ddd; padding: .4rem 0 } summary { cursor: pointer }
td { padding: .1rem 1rem .1rem 0; vertical-align: top }
pre { background: #f4f4f4; padding: .6rem; overflow: auto }
"""


def describe_api(app: FastAPI) -> None:
    document = app.openapi()
    schemas = document["components"]["schemas"]
    # Every failure is a problem document, not FastAPI's list of validation errors.
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    schemas["Problem"] = ProblemDocument.model_json_schema()
    problem = {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
    for operation in (
        operation for path in document["paths"].values() for operation in path.values()
    ):
        operation.pop("x-own-query", None)
        operation["responses"].pop("422", None)
        operation["responses"]["4XX"] = {
            "description": "A fault of the request.",
            "content": problem,
        }
        operation["responses"]["400"] = {
            "description": "Broken HTTP. A URL over 64 KiB is refused by the web server, in text.",
            "content": problem | {"text/plain": {}},
        }
        operation["responses"]["503"] = {"description": "Try again later.", "content": problem}
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"key": []}]
    page = _page(document)
    app.add_api_route("/docs", lambda: HTMLResponse(page), include_in_schema=False)
    app.openapi = lambda: document  # type: ignore[method-assign]


def _page(document: dict[str, Any]) -> str:
    sections: dict[str, list[str]] = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            entry = _entry(f"{method.upper()} {path}", operation, document["components"]["schemas"])
            sections.setdefault(operation["tags"][0], []).append(entry)
    body = "".join(
        f"<h2>{escape(tag.capitalize())}</h2>{''.join(found)}" for tag, found in sections.items()
    )
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>tauserve API</title>'
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
        "<h1>tauserve API</h1><p>Send <code>Authorization: Bearer KEY</code>. "
        f'The answers\' schemas are in <a href="openapi.json">openapi.json</a>.</p>{body}'
    )


def _entry(title: str, operation: dict[str, Any], schemas: dict[str, Any]) -> str:
    fields = {
        p["name"]: (p["required"], p.get("description", ""))
        for p in operation.get("parameters", [])
    }
    content = (
        operation.get("requestBody", {}).get("content", {}).get("application/json", {"schema": {}})
    )
    schema = schemas.get(content["schema"].get("$ref", "").rpartition("/")[2], content["schema"])
    for form in (forms := schema.get("anyOf", [schema])):
        for name, field in form.get("properties", {}).items():
            needed = all(name in other.get("required", ()) for other in forms)
            fields[name] = (needed, field.get("description", ""))
    rows = "".join(
        f"<tr><td><code>{escape(name)}</code><td>{'required' * required}<td>{escape(text)}"
        for name, (required, text) in fields.items()
    )
    example = content.get("example") or next(iter(schema.get("examples", [])), None)
    return (
        f"<details><summary><code>{escape(title)}</code> {escape(operation['summary'])}</summary>"
        f"<p>{escape(operation.get('description', ''))}</p><table>{rows}</table>"
        f"{f'<pre>{escape(json.dumps(example, indent=2))}</pre>' if example else ''}</details>"
    )
