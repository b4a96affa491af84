"""What the owner of an output put into it stays when it is replaced, or the run stops."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml
from judges import column, labelled, manifest_of

import tfrebuild
from tfrebuild.core.outputs import commit
from tfrebuild.core.outputs.destination import Destination

CARD = Path("out/README.md")
PINNED = Path(__file__).parents[2] / "format_1"


def run(records, folder="out", to="parquet", **steps):
    labelled("in/a", {0: records, 1: 2})
    config = {"input": "in", "output": {"path": folder, "format": to}, **steps}
    return tfrebuild.rebuild(config, overwrite=True)


def fresh_card(records, **options):
    shutil.rmtree("fresh", ignore_errors=True)
    run(records, "fresh/out", **options)
    return Path("fresh/out/README.md").read_text()


def front_of(card):
    return yaml.safe_load(card.split("---\n")[1])


def edited(card):
    card = card.replace("tags:\n", "license: mit  # ours\ntags:\n- birds\n")
    card = card.replace("# out\n", "# Birds\n\nSeen by us.\n")
    return card.replace("## Features\n", "## Features\n\n| Name | Meaning |\n") + "My licence\n"


def test_a_card_that_nobody_edited_is_written_anew():
    balanced = {"resample": {"key": "label", "balance": "equal"}}
    for records, options in enumerate([{}, balanced, {"to": "tfrecord"}, balanced, {}], 3):
        run(records, **options)
        assert CARD.read_text() == fresh_card(records, **options)


def test_the_owners_words_stay_and_the_rest_describes_the_new_data():
    run(3)
    CARD.write_text(edited(CARD.read_text()))
    for records in (5, 7):
        run(records)
        assert CARD.read_text() == edited(fresh_card(records))


def test_a_formatter_may_wrap_the_cards_lines():
    run(3)
    front, _, body = CARD.read_text().rpartition("\n---\n")
    CARD.write_text(f"{front}\n---\n" + body.replace("| --- ", "| :----- ").replace(" with ", "\nwith "))
    run(5)
    assert CARD.read_text().split() == fresh_card(5).split()


def test_the_owners_keys_stay_among_ours():
    run(3)
    front = front_of(CARD.read_text())
    front["configs"][0]["description"] = "Birds."
    front["configs"].append(extra := {"config_name": "extra", "data_files": "extra.csv"})
    front["dataset_info"]["homepage"] = "here"
    CARD.write_text(f"---\n{yaml.safe_dump(front)}---\nOnly my words.\n")
    run(5, split={"fractions": {"train": 0.5, "test": 0.5}})
    front = front_of(CARD.read_text())
    assert [each["split"] for each in front["configs"][0]["data_files"]] == ["train", "test"]
    assert front["configs"][0]["description"].startswith("Birds. Shards") and front["configs"][1] == extra
    assert front["dataset_info"]["homepage"] == "here" and "Only my words.\n" in CARD.read_text()


@pytest.mark.parametrize("name", ["balanced", "weighted", "labels"])
def test_an_output_of_the_first_release(name):
    shutil.copytree(PINNED / "stored" / name, "out")
    os.utime("out/manifest.json")  # it was written last, whatever order the checkout had
    CARD.write_text(CARD.read_text() + "\nMy licence\n")
    run(3, to="tfrecord")
    assert CARD.read_text() == fresh_card(3, to="tfrecord") + "\nMy licence\n"


def test_the_words_outlast_a_commit_that_dies_in_a_bucket(monkeypatch):
    monkeypatch.setattr(Destination, "__post_init__", lambda own: object.__setattr__(own, "in_bucket", True))
    run(3)
    CARD.write_text(edited(CARD.read_text()))
    move = commit.move_into_place
    for records, moved in ((4, lambda *_: None), (5, move)):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(commit, "move_into_place", lambda *given, moved=moved: moved(*given) or 1 / 0)
            run(records)
    run(6)
    assert CARD.read_text() == edited(fresh_card(6))


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("README.md", lambda text: text.replace("| label | int64 |", "| label | the species |")),
        ("schema.pbtxt", lambda text: text + "# curated\n"),
        ("vocabularies/label.txt", lambda text: text + "mine\n"),
        ("vocabularies/notes.txt", lambda _: "mine"),
        ("data/train.idx", lambda _: "mine"),
    ],
)
def test_what_cannot_be_kept_stops_the_run(path, change):
    steps = {"steps": [{"vocabulary": {"label": {}}}]}
    run(3, **steps)
    file = Path("out", path)
    file.write_text(text := change(file.read_text() if file.exists() else ""))
    with pytest.raises(tfrebuild.ConfigError, match=path):
        run(4, **steps)
    assert file.read_text() == text
    file.unlink()
    assert run(4, **steps)["read"] == 6


def test_an_edited_schema_beside_a_manifest_without_digests():
    run(3, to="tfrecord")
    manifest = {key: value for key, value in manifest_of("out").items() if key != "documents"}
    Path("out/manifest.json").write_text(json.dumps(manifest))
    os.utime("out/manifest.json", (0, 0))
    Path("out/schema.pbtxt").write_text("# curated\n")
    with pytest.raises(tfrebuild.ConfigError, match=r"schema\.pbtxt"):
        run(4)
    assert len(column("out", "id")) == 5
