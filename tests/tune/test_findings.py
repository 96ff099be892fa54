"""What preparation finds reaches the summary, the terminal and the report."""

from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd

import rayrec
from rayrec.commands import run


def test_findings_and_baskets_are_shown_and_ids_stay_text(head, tmp_path, capsys):
    rng, ids = np.random.default_rng(0), ["<b>", "<B>", *(f"sku{number}" for number in range(40))]
    baskets = [sorted(rng.choice(ids, 6, replace=False)) for _ in range(200)]
    rows = [(number, item, 1_700_000_007 + 61 * number) for number, items in enumerate(baskets) for item in items]
    pd.DataFrame(rows, columns=["order_id", "sku", "time"]).to_csv(log := tmp_path / "log.csv", index=False)
    settings = {"storage": tmp_path, "name": "run", "rerank.enabled": False}
    words = [f"data.path={log}", *(f"{key}={value}" for key, value in settings.items())]

    assert run(["prepare", *words]) == 0
    prepared = capsys.readouterr().out
    assert run(["train", "popular", *words]) == 0
    trained = capsys.readouterr().out
    result = rayrec.fit(log, "popular", settings)
    page, findings = Path(result.path, "report.html").read_text(), result.summary["data"]["findings"]
    assert {"test_period", "ties", "similar_ids"} <= {finding["kind"] for finding in findings}
    for text in (prepared, trained, unescape(page)):
        assert all(finding["text"] in text and finding["setting"] in text for finding in findings)
    assert "'<B>'" not in page
    assert result.summary["test"]["baskets"]["queries"] == 20
    assert all("in 20 baskets: recall@20" in text for text in (trained, page))
