"""Made-up histories."""

import json

from tests.support.cli import cli
from tests.support.traffic import Run

START = 1_800_000_000  # 2027-01-15T08:00Z
NO_EMBEDDINGS = "loops: {embeddings: null}\n"


class History:
    def __init__(self, folder):
        self.folder, self.runs, self.labels = folder, [], []

    def run(self, session, label="", workflow="agent", **attributes):
        self.runs.append(Run(session, workflow, START + 60 * len(self.runs), **attributes))
        self.labels += [f"{session},{label}"] * bool(label)
        return self.runs[-1]

    def working(self, session, calls=3, label="", **options):
        run = self.run(session, label, **options)
        for _ in range(calls):
            run.tool("look")
        return run

    def failing(self, session, calls=10, label="", **options):
        """Blocked at its third tool call."""
        run = self.run(session, label, **options)
        for _ in range(calls):
            run.tool("fetch", {"id": 7}, error="boom")
        return run

    def rereading(self, session, calls, label="", **options):
        """By default, blocked at its fifth tool call."""
        run = self.run(session, label, **options)
        for _ in range(calls):
            run.tool("read_page", {"page": "refunds"}, result=PAGE)
        return run

    def write(self, name, text):
        (self.folder / name).write_text(text, encoding="utf-8")
        return self.folder / name

    def traces(self):
        return self.write("traces.jsonl", "".join(json.dumps(run.take()) + "\n" for run in self.runs))

    def labels_file(self):
        return self.write("labels.csv", "\n".join(["session,label", *self.labels]))

    def scorecard(self, *arguments):
        done = cli("replay", *arguments, "--scorecard", self.folder / "card.json")
        assert done.exit_code == 0, done.output
        return json.loads((self.folder / "card.json").read_text())


PAGE = (
    "Refunds are paid to the original card within ten working days of the parcel reaching our warehouse. "
    "Gift vouchers are exchanged for store credit. The buyer pays postage, and keeps the receipt for a month."
)


def counted(card, name):
    return card["rates"][name]["hits"], card["rates"][name]["of"]
