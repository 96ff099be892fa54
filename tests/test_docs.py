"""The examples of the manual, and of the released one, run as written and in order."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow.csv
import pytest

from rayrec.config.compose import parse_arguments, settings_from
from rayrec.data.demo import demo_items
from tests.processes import QUICK_DRAIN, background, environment, wait_for

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "docs" / f"{page}.md" for page in ("data", "items", "customers", "models", "search", "serving")] + [
    ROOT / "README.md"
]
RELEASE = "8a80c10"


def as_released(page):
    """Nothing, in a checkout that lacks the history."""
    show = ["git", "show", f"{RELEASE}:{page.relative_to(ROOT)}"]
    return subprocess.run(show, cwd=ROOT, capture_output=True, text=True).stdout


@pytest.mark.slow
def test_the_examples_run(head, shop, tmp_path):
    for name in ("clicks.csv", "next-week.csv"):
        shutil.copy(shop, tmp_path / name)
    pyarrow.csv.write_csv(demo_items(), tmp_path / "products.csv")
    released = [text for page in PAGES if (text := as_released(page))]
    texts = [*(page.read_text() for page in PAGES), *released]
    examples = dict.fromkeys(
        one for text in texts for one in re.findall(r"^```(sh|python)\n(.*?)^```", text, re.M | re.S)
    )
    assert examples
    for language, code in examples:
        program = ["bash", "-e"] if language == "sh" else [sys.executable]
        user = environment(HOME=str(tmp_path), RAYREC_STORAGE=None)
        done = subprocess.run([*program, "-c", code], cwd=tmp_path, env=user, capture_output=True, text=True)
        assert done.returncode == 0, code + done.stderr


@pytest.mark.slow(extra_minutes=2)
def test_the_console_examples_run_on_a_private_server(shop, tmp_path):
    """Only the searches' budgets are cut. Each request must succeed, and the last line ends the server."""
    log = pd.read_csv(shop)
    is_later = log["session_id"] > 1800
    log[~is_later].to_csv(tmp_path / "clicks.csv", index=False)
    log[is_later].to_csv(tmp_path / "next-week.csv", index=False)
    for name in ("products.csv", "new.csv"):
        pyarrow.csv.write_csv(demo_items(), tmp_path / name)
    (tmp_path / "sold-out.csv").write_text("hats-7\nhats-8\n")
    user = {"HOME": str(tmp_path)} | dict.fromkeys(["RAYREC_STORAGE", "RAY_ADDRESS", "RAY_AUTH_TOKEN", "RAY_AUTH_MODE"])
    user |= QUICK_DRAIN

    def typed(line):
        line = re.sub(r"time_budget_s=\d+", "time_budget_s=20", line).replace("curl", "curl --fail-with-body")
        done = subprocess.run(line, shell=True, cwd=tmp_path, env=environment(**user), capture_output=True, text=True)
        assert done.returncode == 0, line + done.stdout + done.stderr

    search, serve, *guide, stop = console_lines("docs/shop.md")
    others = console_lines("README.md") + console_lines("docs/serving.md") + console_lines("docs/experiments.md")
    typed(search)
    with background(["bash", "-c", serve], **user) as server:
        wait_for(lambda: (tmp_path / "rayrec-runs" / "serving" / "rayrec" / "releases.json").exists())
        for line in [*guide, *(line for line in others if re.match("curl|rayrec (items|unavailable)", line)), stop]:
            typed(line)
        assert server.wait(90) == 0


@pytest.mark.slow(extra_minutes=3)
def test_the_console_examples_of_own_ranges_and_models_run(head, shop, tmp_path):
    """The files that they name are the pages' own examples. Only the searches' budgets are cut."""
    shutil.copy(shop, tmp_path / "clicks.csv")
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme" / "models.py").write_text(example("docs/models.md", "python").partition("check_model(")[0])
    (tmp_path / "space.yaml").write_text(example("docs/search.md", "yaml"))
    user = environment(HOME=str(tmp_path), RAYREC_STORAGE=None, PYTHONPATH=f"{tmp_path}:{ROOT}")
    lines = [line for page in ("search", "models") for line in console_lines(f"docs/{page}.md")]
    for line in (line for line in lines if not re.match("rayrec (serve|tune all)", line)):
        line += " search.trials=2 train.epochs=1 rerank.enabled=false" * line.startswith("rayrec tune")
        done = subprocess.run(line, shell=True, cwd=tmp_path, env=user, capture_output=True, text=True)
        assert done.returncode == 0, line + done.stdout + done.stderr


def example(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)[-1]


def console_lines(page):
    return re.findall(r"^\$ (.*)", (ROOT / page).read_text(), re.M)


def test_each_setting_in_the_manual_is_accepted_as_typed():
    """Paths are left out, since they name the reader's own files and buckets."""
    text = "".join(page.read_text() for page in [ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")])
    words = set(re.findall(r"`((?:data|eval|search|resources|rerank|retrieval|serve)\.[\w.]+(?<!path)=[^` ]*)`", text))
    assert "data.target_events=[purchase]" in words
    for word in words:
        settings_from(parse_arguments([word]))


def test_the_settings_page_is_current():
    generated = subprocess.run(
        [sys.executable, ROOT / "docs" / "settings.py"], capture_output=True, text=True, check=True
    )
    assert generated.stdout == (ROOT / "docs" / "settings.md").read_text()


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", ROOT / "data" / "README.md", *sorted(ROOT.glob("docs/*.md"))],
    ids=lambda page: page.stem,
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
