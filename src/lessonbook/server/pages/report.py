"""The report, for a browser and for `lessonbook report --db URL`."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from lessonbook.report.html import html_report
from lessonbook.server.access import Admin, Local, Scope

router = APIRouter()


@router.get("/report.html")
def download_report(request: Request, backend: Local, _: Admin, scope: Scope) -> Response:
    headers = {"content-disposition": 'attachment; filename="report.html"'}
    return HTMLResponse(html_report(backend, scope, request.app.state.figures), headers=headers)


@router.get("/v1/report")
def get_report(request: Request, backend: Local, _: Admin, scope: Scope) -> str:
    return html_report(backend, scope, request.app.state.figures)
