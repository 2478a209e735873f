"""Run with: gunicorn --workers 4 flask_app:app"""

from pathlib import Path

from flask import Flask

import spile

policy = spile.Policy.load(Path(__file__).with_name("spile.toml"), watch=True)

app = Flask(__name__)
app.wsgi_app = spile.wsgi.Middleware(app.wsgi_app, policy)


@app.get("/")
def hello() -> dict[str, str]:
    return {"hello": "world"}


@app.get("/health")
def health() -> str:
    return "ok"
