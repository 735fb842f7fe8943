from pathlib import Path

from grafana.generate import dashboards

for name, text in dashboards().items():
    (Path(__file__).parents[1] / "dashboards" / name).write_text(text)
