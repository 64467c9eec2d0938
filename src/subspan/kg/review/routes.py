"""The routes. Each parses a request, calls the library, and returns the command's JSON."""

import json
import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import polars as pl
from fastapi import Body, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from pydantic import ValidationError

from subspan.kg.evaluation.quality import quality_of
from subspan.kg.graph.names import Names
from subspan.kg.io.decisions import Conflict
from subspan.kg.io.numbers import are_numbers, attribute_names
from subspan.kg.io.rows import BadRows
from subspan.kg.io.statements import as_rdf
from subspan.kg.queries.explain import explain
from subspan.kg.queries.predict import predict
from subspan.kg.queries.score import score
from subspan.kg.review import lists, requests, transactions
from subspan.kg.review.compare import compare
from subspan.kg.review.decide import as_listed
from subspan.kg.review.entities import Entities
from subspan.kg.review.groups import groups_of
from subspan.kg.review.service import Service
from subspan.runtime.errors import DamagedFile, InputError, RunError
from subspan.runtime.files import strict_json
from subspan.runtime.version import __version__
from subspan.tables.save import csv_blocks

Asked = TypeVar("Asked", bound=requests.Request)
_PAGE = Path(__file__).parent / "page"
_MEDIA = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".csv": "text/csv",
    ".nt": "application/n-triples",
    ".ttl": "text/turtle",
}


class Json(JSONResponse):
    """As the commands print it: in ASCII, and with null for a number that JSON lacks."""

    def render(self, content: Any) -> bytes:
        return json.dumps(strict_json(content)).encode()


def new_app(service: Service, read_only: bool) -> FastAPI:
    """Return the application for one run."""
    # FastAPI's own pages of documentation would load their scripts from the network.
    app = FastAPI(
        title="subspan",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        default_response_class=Json,
    )
    for kind in (InputError, RunError, RequestValidationError, ValidationError):
        app.add_exception_handler(kind, _refuse)
    _add_answers(app, service)
    _add_review(app, service, read_only)
    _add_decisions(app, service, read_only)
    for path in _PAGE.iterdir():
        address = "/" if path.name == "index.html" else f"/page/{path.name}"
        app.add_route(address, partial(_page_file, path), include_in_schema=False, name=path.name)
    return app


async def _page_file(path: Path, _: Request) -> Response:
    return FileResponse(path, media_type=_MEDIA[path.suffix])


def _with_parameters(body: Asked, request: Request) -> Asked:
    """A POST may have options in its address too."""
    given = request.query_params
    parameters = {
        key: given.getlist(key) if key in ("type", "candidates") else given[key] for key in given
    }
    return body.model_validate(body.model_dump() | parameters) if parameters else body


def _with_labels(names: Names) -> list[dict[str, str]]:
    return [{"name": name, "label": names.label(i)} for i, name in enumerate(names)]


def _add_answers(app: FastAPI, service: Service) -> None:
    trained = service.trained

    async def records(ask: Callable[..., pl.DataFrame]) -> Response:
        return await service.ask(lambda: Json(ask(on_progress=service.check_running).to_dicts()))

    def ranking(asked: Any, queries: int) -> dict[str, Any]:
        most = len(asked.candidates or ()) or max(
            len(trained.graph.entities), len(trained.graph.relations)
        )
        limit = requests.MAX_EXPLAINED if asked.explain else requests.MAX_ANSWERS
        if (count := queries * (asked.top or most)) > limit:
            raise InputError(
                f"That may be {count:,} answers, and the limit is {limit:,}. "
                "Lower top, or send fewer queries."
            )
        return dict(asked.model_dump())

    @app.get("/predict")
    async def predict_one(asked: Annotated[requests.Predict, Query()]) -> Response:
        """List the likeliest missing facts that have two given parts, or a given relation."""
        parts = asked.head, asked.relation, asked.tail
        options = ranking(asked, math.prod(len(names) for names in parts if names))
        if asked.head is not None or asked.tail is not None:
            return await records(partial(predict, trained, **options))
        if not asked.top:
            raise InputError("A relation alone has too many facts to list them all. Give top.")
        table = await service.search(lambda report: predict(trained, on_progress=report, **options))
        return Json(table.to_dicts())

    @app.post("/predict")
    async def predict_many(body: requests.PredictMany, request: Request) -> Response:
        """Answer many queries."""
        asked = _with_parameters(body, request)
        queries = [["?" if part is None else part for part in query] for query in asked.queries]
        options: dict[str, Any] = ranking(asked, len(queries)) | {"queries": queries}
        return await records(partial(predict, trained, **options))

    @app.post("/score")
    async def score_many(body: requests.ScoreMany, request: Request) -> Response:
        """Give each fact a probability and a verdict."""
        options = _with_parameters(body, request).model_dump()
        return await records(partial(score, trained, options.pop("queries"), **options))

    @app.get("/suggest")
    async def suggest(asked: Annotated[requests.Suggest, Query()]) -> Response:
        """List the likeliest missing facts that are not decided yet."""
        return Json(await lists.missing_facts(service, asked))

    @app.get("/explain")
    async def explain_one(asked: Annotated[requests.Explain, Query()]) -> Response:
        """Say how likely one fact is, what speaks for it, and what against."""
        return Json(await service.ask(lambda: explain(trained, **asked.model_dump())))


def _add_review(app: FastAPI, service: Service, read_only: bool) -> None:
    trained = service.trained
    graph = trained.graph
    entities = Entities(trained)

    @app.get("/health")
    async def health() -> Response:
        """Say what is being served, and how far any search is."""
        progress = service.progress
        found = {
            "status": "ok",
            "run": trained.folder.path.resolve().name,
            "model": trained.settings.model,
            "weights_sha256": trained.weights_sha256,
            "read_only": read_only,
            "searching": progress and progress._asdict(),
        }
        return Json(found | graph.sizes())

    @app.get("/relations")
    async def relations() -> Response:
        """List the relations."""
        return Json(_with_labels(graph.relations))

    @app.get("/attributes")
    def attributes() -> Response:
        """List the attributes that hold numbers or dates."""
        return Json(_with_labels(attribute_names(graph)))

    @app.get("/entities")
    async def search(asked: Annotated[requests.Lookup, Query()]) -> Response:
        """Find entities by a part of a name, a label or an alias."""
        return Json(await service.ask(lambda: entities.search(asked.q, asked.top)))

    @app.get("/entity")
    async def entity(asked: Annotated[requests.Entity, Query()]) -> Response:
        """Give an entity's attributes, its facts, and similar entities."""
        return Json(await service.ask(lambda: entities.describe(asked.name, asked.offset)))

    @app.get("/doubts")
    async def audit_findings(asked: Annotated[requests.Findings, Query()]) -> Response:
        """List the findings of the latest audit that are not decided yet."""
        return Json(await service.ask(lambda: lists.audit_findings(trained, asked)))

    @app.get("/duplicates")
    async def duplicates(asked: Annotated[requests.Duplicates, Query()]) -> Response:
        """List the pairs that are probably one entity, and are not decided yet."""
        return Json(await service.search(partial(lists.duplicate_pairs, trained, asked)))

    @app.get("/compare")
    async def comparison(asked: Annotated[requests.Comparison, Query()]) -> Response:
        """Describe two entities, and sort their facts into shared, conflicting and other ones."""
        return Json(await service.ask(lambda: compare(trained, asked.left, asked.right)))

    @app.get("/groups")
    async def groups(asked: Annotated[requests.Groups, Query()]) -> Response:
        """List the groups of missing facts that share a rule."""
        return Json(await service.search(partial(groups_of, trained, asked.relation)))

    @app.get("/progress")
    async def progress() -> Response:
        """Say how many suggestions were accepted, and how many true facts are probably left."""
        return Json(await lists.progress(service))

    @app.get("/quality")
    async def how_good() -> Response:
        """Give the test's metrics, and stated against observed probabilities."""
        return Json(await service.search(partial(quality_of, trained)))


def _add_decisions(app: FastAPI, service: Service, read_only: bool) -> None:
    trained = service.trained

    # These are plain functions, so they wait for the disk on FastAPI's threads, behind no question.
    @app.post("/decisions")
    def decide(asked: Annotated[requests.Decisions, Body()]) -> Response:
        """Record a decision, or several in one transaction. They are on disk before the reply."""
        if read_only:
            raise HTTPException(403, "This server is read-only. Start it without `read_only`.")
        if isinstance(asked, requests.Transaction):
            return Json({"decisions": transactions.record(trained, asked.decisions)})
        return Json(transactions.record(trained, [asked])[0])

    def chosen(asked: requests.Download) -> pl.DataFrame:
        return trained.decisions.standing().filter(True, **asked.model_dump(exclude_none=True))

    @app.get("/decisions")
    def decisions(asked: Annotated[requests.Download, Query()]) -> Response:
        """List the decisions that stand, the earliest first."""
        return Json(transactions.listed(trained, chosen(asked)))

    @app.get("/decisions.{kind}")
    def download(
        kind: Literal["csv", "nt", "ttl"], asked: Annotated[requests.Download, Query()]
    ) -> Response:
        """Give them as a file. In RDF, a rejected fact is OWL's negative property assertion."""
        table = as_listed(trained.graph, chosen(asked))
        is_number = pl.Series(are_numbers(trained.graph, table))
        content = b"".join(csv_blocks(table)) if kind == "csv" else as_rdf(table, is_number)
        name = f"{asked.decision}ed" if asked.decision else "decisions"
        headers = {"content-disposition": f'attachment; filename="{name}.{kind}"'}
        return Response(content, media_type=_MEDIA[f".{kind}"], headers=headers)


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError | ValidationError):
        return Json({"detail": " ".join(map(_problem, error.errors()[:10]))}, 422)
    if isinstance(error, BadRows):
        found = {"problems": error.problems, "answers": error.answers.to_dicts()}
        return Json({"detail": str(error)} | found, 400)
    if isinstance(error, Conflict):
        standing = transactions.described(error.standing)
        return Json({"detail": str(error), "standing": standing}, 409)
    kinds = ((lists.NoAudit, 404), (DamagedFile, 500), (InputError, 400), (RunError, 500))
    return Json(
        {"detail": str(error)}, next(status for kind, status in kinds if isinstance(error, kind))
    )


def _problem(found: Mapping[str, Any]) -> str:
    path = found["loc"]
    if path[:2] in (("body", "one"), ("body", "several")):  # the tags of `requests.Decisions`
        path = path[:1] + path[2:]
    place = ".".join(map(str, path[1:] or path))
    if found["type"] == "extra_forbidden":
        return f"Unknown parameter {place[:100]!r}. /openapi.json lists them."
    if found["type"] == "json_invalid" or (place == "body" and found["type"] != "missing"):
        return "The body must be a JSON object, sent with Content-Type: application/json."
    if re.fullmatch(r"(queries|assume)\.\d+\.\d", place) and found["type"] == "missing":
        return f"{place[:-2]} needs three parts: head, relation and tail."
    return f"{place}: {found['msg']}."
