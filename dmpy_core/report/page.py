"""Writes report.html."""

import json
from pathlib import Path

import pandas as pd
from jinja2 import Environment

_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>Model comparison</title>
<style>body{font-family:sans-serif;margin:2em}td,th{padding:.2em .6em;text-align:right}</style>
</head><body>
<h1>{% if best %}The best model is {{ best }}{% else %}No model could be ranked{% endif %}</h1>
{% for title, table in tables.items() if table | length %}
<h2>{{ title }}</h2>{{ table.to_html(index=False, na_rep="", border=0) | safe }}
{% endfor %}
</body></html>
"""
_TABLES = {"Problems": "problems.tsv", "Comparison": "comparison.tsv", "Group": "group.tsv"}


def write_report(results: Path, out: Path) -> None:
    """Make the page at `out` from the files under `results`, and nothing else."""
    tables = {
        title: pd.read_csv(results / name, sep="\t", dtype={"subject": str}).round(3)
        for title, name in _TABLES.items()
        if (results / name).exists()
    }
    best = json.loads((results / "best.json").read_bytes())["model"]
    page = Environment(autoescape=True).from_string(_PAGE).render(best=best, tables=tables)
    out.write_text(page, encoding="utf-8")
