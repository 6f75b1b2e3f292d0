"""Saves each figure beside its table, and makes it ready for the page."""

import re
from collections.abc import Iterable
from pathlib import Path

import matplotlib
import pandas as pd
from markupsafe import Markup

from dmpy_core.data.saving import save_table
from dmpy_core.plots.canvas import Plot
from dmpy_core.report.blocks import Picture

# What the page may spend on figures, so that it stays under 15 MB with its tables.
_BUDGET = 12_000_000
_DPI = 150
# Matplotlib numbers its groups alike in every figure, and a page must not repeat an ID.
_GROUP_ID = re.compile(r'<g id="[^"]*"')
_PATH = re.compile(r' d="[^"<>]*"(?=[^<>]*/>)')
_SPARE_DIGITS = re.compile(r"(?<=\.\d\d)\d+|\n")


class Gallery:
    """Saves the report's figures in `folder`, and counts the bytes that they add to the page."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._spent = folder, 0
        folder.mkdir(parents=True, exist_ok=True)

    def add(self, stem: str, figure: Plot, title: str, caption: str) -> Picture:
        """Save `<stem>.svg` and `<stem>.tsv`, and give the block that shows the figure."""
        path = self.folder / f"{stem}.svg"
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": stem}):
            figure.savefig(path, dpi=_DPI, metadata=dict.fromkeys(["Date", "Creator", "Type"]))
        save_table(figure.table, self.folder / f"{stem}.tsv")
        svg = path.read_text(encoding="utf-8")
        svg = re.sub(r"(?s)<metadata>.*?</metadata>", "", svg[svg.index("<svg") :], count=1)
        svg = _PATH.sub(lambda found: _SPARE_DIGITS.sub("", found[0]), _GROUP_ID.sub("<g", svg))
        svg = svg if self._spent + len(svg.encode()) <= _BUDGET else ""
        self._spent += len(svg.encode())
        # Matplotlib has escaped every label.
        return Picture(title, caption, Markup(svg), stem)

    def add_booklet(self, stem: str, figures: Iterable[Plot]) -> None:
        """A PDF with a page for each figure, which the page only points to."""
        from matplotlib.backends.backend_pdf import PdfPages

        tables = []
        with PdfPages(self.folder / f"{stem}.pdf", metadata={"CreationDate": None}) as booklet:
            for figure in figures:
                booklet.savefig(figure, dpi=_DPI)
                tables.append(figure.table)
        save_table(pd.concat(tables), self.folder / f"{stem}.tsv")
