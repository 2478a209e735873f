"""Run with: gunicorn --workers 4 django_app:wsgi, or uvicorn --workers 4 django_app:asgi"""

from pathlib import Path

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path

import spile


def hello(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"hello": "world"})


def health(request: HttpRequest) -> HttpResponse:
    return HttpResponse("ok")


urlpatterns = [path("", hello), path("health", health)]
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1", "localhost"])

# In a project, these go in wsgi.py or asgi.py.
policy = spile.Policy.load(Path(__file__).with_name("spile.toml"), watch=True)
wsgi = spile.wsgi.Middleware(get_wsgi_application(), policy)
asgi = spile.asgi.Middleware(get_asgi_application(), policy)
