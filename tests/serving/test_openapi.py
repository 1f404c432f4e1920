"""The OpenAPI document is true, and no request made from it gets a server error."""

import hypothesis
import pytest
import schemathesis
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from streamcoco.serving.operations import OPERATIONS

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]


@pytest.fixture(scope="module")
def document(server):
    return server.get("/openapi.json").json()


@pytest.fixture(scope="module")
def schema(document):
    return schemathesis.openapi.from_dict(document)


def test_the_document_is_valid_and_is_the_one_that_swagger_shows(server, document, schema):
    schema.validate()
    assert server.get("/docs.json").json() == document
    mounted = server.get("/schema.json").json()["paths"].keys() - {"/docs.json", "/openapi.json"}
    assert mounted | {"/metrics", "/readyz"} <= document["paths"].keys()


def test_every_route_has_an_example_that_works(server, document):
    for path, methods in document["paths"].items():
        if "post" in methods:
            example = methods["post"]["requestBody"]["content"]["application/json"]["example"]
            response = server.post(path, example)
        else:
            (content,) = methods["get"]["responses"]["200"]["content"].values()
            assert "example" in content
            response = server.get(path)
        assert response.status_code == 200, (path, response.text)


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode), ids=lambda mode: mode.value)
@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.name)
def test_generated_requests_get_documented_answers(server, schema, operation, mode):
    if operation.example is None:
        mode = schemathesis.GenerationMode.POSITIVE  # There is no input to get wrong.
    cases = schema[f"/{operation.name}"][operation.method].as_strategy(generation_mode=mode)
    live = {"stream": "generated", "classes": ["cat", "dog"], "scores": [[0.5, 0.5]]}

    @hypothesis.settings(
        max_examples=40 if "scores" in (operation.example or ()) else 10,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(cases)
    def check(case):
        if isinstance(case.body, dict):
            # A made-up stream would be refused before the rest of the body is looked at.
            server.post("/relabel", live)
            case.body |= {
                key: live[key] for key in ("stream", "classes") if key in operation.example
            }
        case.call_and_validate(base_url=server.url, headers=server.headers, checks=CHECKS)

    check()
