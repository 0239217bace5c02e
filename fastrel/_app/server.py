"""Serves the page to this machine alone, and only to whoever has its address."""

import asyncio
import ctypes
import secrets
import signal
import socket
import sys
import tempfile
import time
import webbrowser
from copy import deepcopy
from functools import cache
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders, UploadFile
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fastrel._app import sources
from fastrel._app.document import Document
from fastrel._app.forms import controls_of, form_of, offered
from fastrel._app.sources import MAX_BYTES, TOO_LARGE
from fastrel._messages import InputError
from fastrel._report.document import python_call
from fastrel._report.view import ABBREVIATIONS
from fastrel._version import __version__

_LOOPBACK = "127.0.0.1"
_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",  # or a copy of the data would stay behind in the browser's cache
}
_PROGRESS_SECONDS, _GLANCE_SECONDS = 0.3, 0.01
_MOST_UPLOADS = 20_000


def serve(file: str | None, port: int, *, open_browser: bool) -> None:
    """Returns after Ctrl-C. `file` is open from the start."""
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used: {error.strerror}. Leave out --port for a free one."
        ) from None
    port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
    address = f"http://{_LOOPBACK}:{port}/?token={token}"
    with listener, tempfile.TemporaryDirectory(prefix="fastrel-", ignore_cleanup_errors=True) as folder:
        document = Document(folder)
        if file is not None:
            document.open_path(file)
        document.refresh()
        page = OwnPageOnly(_routes(document), port, token)
        server = uvicorn.Server(uvicorn.Config(page, log_level="warning", lifespan="off", ws="none"))
        # Closing the terminal must delete the uploads too. Uvicorn would raise its signals again.
        for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), server.handle_exit)
        if sys.platform == "win32":

            @ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)
            def on_console_event(_event: int) -> bool:
                server.should_exit = True
                time.sleep(5)  # when its console closes, Windows ends the process as soon as this returns
                return False

            ctypes.windll.kernel32.SetConsoleCtrlHandler(on_console_event, True)
        print(f"fastrel is at {address}\nPress Ctrl-C to close it.", flush=True)
        if open_browser:
            # Other users can read a program's arguments, so the browser gets a private file that leads on.
            (door := Path(folder, "open.html")).write_text(
                f'<meta http-equiv="refresh" content="0; {escape(address)}">'
            )
            webbrowser.open(door.as_uri())
        asyncio.run(_serve_until_closed(server, listener, document))


async def _serve_until_closed(server: uvicorn.Server, listener: socket.socket, document: Document) -> None:
    serving = asyncio.create_task(server.serve([listener]))
    while not (server.should_exit or serving.done()):
        await asyncio.sleep(0.1)
    document.close()  # a download may be waiting for a long job
    await serving


def _routes(document: Document) -> Starlette:
    """Every answer but a file is the page as it then stands, which page.js lays over the one in sight."""

    def page(request: Request, piece: str = "page") -> Response:
        return HTMLResponse(html_of(piece, document, request.query_params["token"]))

    async def layout(request: Request) -> Response:
        return page(request, "layout")

    async def view(request: Request) -> Response:
        """Waits a moment for the work to get further."""
        deadline, seen = time.monotonic() + _PROGRESS_SECONDS, request.query_params.get("seen")
        while document.is_busy and str(document.n_steps_done) == seen and time.monotonic() < deadline:
            await asyncio.sleep(_GLANCE_SECONDS)
        return page(request)

    async def act(request: Request) -> Response:
        section_id, name, *arguments = await request.json()
        document.act(document.section(section_id), name, *arguments)
        document.refresh()
        return page(request)

    async def upload(request: Request) -> Response:
        async with request.form(max_files=_MOST_UPLOADS) as form:
            files = [
                (each.filename or "", each.file)
                for each in form.getlist("file")
                if isinstance(each, UploadFile)
            ]
            uploads = sources.uploaded(files, document.folder)
        document.open_uploads(
            document.section(request.path_params["id"]), request.path_params["kind"], uploads
        )
        document.refresh()
        return page(request)

    async def download(request: Request) -> Response:
        if not (section := document.section(request.path_params["id"])):
            raise InputError("This analysis has been removed.")
        name, contents = await asyncio.wrap_future(document.download(section, request.path_params["kind"]))
        return Response(contents, headers={"x-file-name": quote(name)}, media_type="application/octet-stream")

    async def refuse(_: Request, error: Exception) -> Response:
        return PlainTextResponse(str(error).encode(errors="backslashreplace"), 422)

    routes = [
        Route("/", layout),
        Route("/view", view),
        Route("/act", act, methods=["POST"]),
        Route("/upload/{id:int}/{kind}", upload, methods=["POST"]),
        Route("/download/{id:int}/{kind}", download),
        Mount("/www", StaticFiles(directory=Path(__file__).with_name("www"))),
    ]
    return Starlette(routes=routes, exception_handlers={InputError: refuse, OSError: refuse})


def html_of(piece: str, document: Document, token: str) -> bytes:
    """One macro of the page's template, which escapes whatever it is given."""
    # These come first: if the work ends while the rest is written, the browser must ask again.
    values: dict[str, Any] = {"seen": document.n_steps_done, "is_busy": document.is_busy}
    values |= {"document": document, "token": token, "section": document.current}
    if (section := document.current) and (contents := document.contents_of(section)) is not None:
        scale = deepcopy(section.scale).spell_out(document.item_names(section))
        values |= {"contents": contents, "columns": document.tickable(section), "scale": scale}
        values["folders"] = controls_of(section, contents)
    return str(getattr(_template().make_module(values), piece)()).encode(errors="backslashreplace")


@cache
def _template() -> jinja2.Template:
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(f"fastrel.{each}") for each in ("_app", "_report")])
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(python_call=python_call, set=set)
    environment.globals.update(
        forms={name: form_of(each) for name, each in offered().items()},
        abbreviations=ABBREVIATIONS,
        max_bytes=MAX_BYTES,
        too_large=TOO_LARGE,
        version=__version__,
        now=time.monotonic,
    )
    return environment.get_template("page.html")


class OwnPageOnly:
    """Refuses other users, other sites and what is too large, before the page sees it.

    Another user of this computer lacks the token. It is no cookie, which their own servers would be sent too.
    A site that points its own name at this machine fails the check of Host, and one that calls this address
    from a script that of Origin.
    """

    def __init__(self, app: ASGIApp, port: int, token: str) -> None:
        self._app, self._token = app, token.encode()
        self._hosts = {f"{name}:{port}".removesuffix(":80") for name in (_LOOPBACK, "localhost")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._refusal(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> PlainTextResponse | None:
        headers = request.headers
        host, origin = headers.get("host"), headers.get("origin")
        only_looks = origin is None and request.method in ("GET", "HEAD")
        if host not in self._hosts or not (only_looks or origin == f"http://{host}"):
            return PlainTextResponse("fastrel answers only its own page.", 403)
        if not secrets.compare_digest(request.query_params.get("token", "").encode(), self._token):
            return PlainTextResponse("Open the whole address that fastrel printed, with its token.", 403)
        # Without a stated length, a body could be of any size.
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BYTES:
            return PlainTextResponse(TOO_LARGE, 413)
        return None
