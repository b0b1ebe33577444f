"""Reading a report without a browser."""

import base64
import gzip
import html
import json
import re
from pathlib import Path

import placer

HOSTILE = "<b>x</b></script><img src=x onerror=alert(1)>&amp;%{x}{{7*7}}\"'"
QUICK = placer.Options(effort="quick", batch=32)


class Report:
    def __init__(self, path):
        self.source = Path(path).read_text("utf-8")
        self.markup = self.source[: self.source.index("<script")]
        packed = re.findall(r'<script type="text/plain" id="figures-?(\d*)">(.*?)</script>', self.source)
        self.views = {
            int(key) if key else None: json.loads(gzip.decompress(base64.b64decode(data))) for key, data in packed
        }
        self.figures = self.views.pop(None)

    @property
    def text(self):
        return html.unescape(re.sub("<[^>]*>", " ", self.markup.partition("<body>")[2]))

    @property
    def rows(self):
        rows = re.findall("<tr>(.*?)</tr>", self.markup)
        return [list(map(html.unescape, re.findall("<t[dh][^>]*>(.*?)</t[dh]>", row))) for row in rows]

    @property
    def charts(self):
        return set(re.findall(r'<div id="([^"]*)" role="img"', self.markup))


def traces(figure, **wanted):
    return [trace for trace in figure["data"] if all(trace.get(key) == value for key, value in wanted.items())]
