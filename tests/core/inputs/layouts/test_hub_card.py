"""Hugging Face folders give the splits and rows that `datasets.load_dataset` gives, or a question."""

import shutil
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from judges import load_dataset

import tfrebuild

ONLY = "-00000-of-00001"


def config(name="default", **keys):
    return {"config_name": name, **keys}


def splits(**paths):
    return [{"split": split, "path": path} for split, path in paths.items()]


def make(files, *configs):
    for number, name in enumerate(files.split()):
        path = Path("hub", f"{name}.parquet")
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"id": [100 * number + row for row in range(number + 1)]}), path)
    if configs:
        Path("hub/README.md").write_text(f"---\n{yaml.safe_dump({'configs': list(configs)})}---\n# Data\n")


def ours(**keys):
    section = {"files": "hub", **keys}
    manifest = tfrebuild.rebuild({"input": section, "output": "out"})
    return {split: sorted(r["id"] for r in tfrebuild.records("out", split=split)) for split in manifest["splits"]}


def theirs(**options):
    return {split: sorted(rows["id"]) for split, rows in load_dataset("hub", **options).items()}


AGREED = {
    "no words": ["a b/c"],
    "file words": ["train valid test"],
    "longer file words": ["training_set my-dev testing1"],
    "evaluation": ["train evaluation"],
    "two files of a split": ["train test_a test_b"],
    "folder words": ["training/a val/a testing/a"],
    "words in longer folder names": ["x/my_train_set/a x/test-2/b"],
    "a folder beats a file": ["train/a train/test_scores test/b"],
    "words inside words": ["latest retrained"],
    "sharded": [f"data/train-00000-of-00002 data/train-00001-of-00002 data/test{ONLY}"],
    "sharded, any names": [f"data/train{ONLY} data/test_near{ONLY} data/test_far{ONLY} data/unsupervised{ONLY}"],
    "sharded, as spelt": [f"data/train{ONLY} data/val{ONLY} data/eval{ONLY}"],
    "sharded, no words": [f"data/queries{ONLY} data/corpus{ONLY}"],
    "languages without a card": [f"en/train{ONLY} fr/train{ONLY} fr/test{ONLY}"],
    "card: own names": ["d/a d/b d/c", config(data_files=splits(train="d/a*", near="d/b*", val="d/c*"))],
    "card beats words": ["train test", config(data_files=splits(test="train.parquet", train="test.parquet"))],
    "card: lookup tables": ["data/0/a meta/tasks meta/e/a", config(data_files=splits(train="data/*/*.parquet"))],
    "card: one pattern": ["train test", config(data_files="*.parquet")],
    "card: a list": ["a b c", config(data_files=["a.parquet", "./c.parquet"])],
    "card: lists by split": ["a b c", config(data_files=splits(train=["a.*", "b.*"], test="[c].parquet"))],
    "card: a star stays in its folder": ["d/a d/old/a", config(data_files="d/*")],
    "card: two stars": ["d/a d/x/y/a d/.old/a d/__old/a e/a", config(data_files="d/**")],
    "card: underscores": ["d/_a d/_b/a d/c", config(data_files="d/**/*.parquet")],
    "card: data_dir": ["test/a test/b other/c", config(data_dir="test")],
    "card: data_dir, sharded": [f"en/data/test_a{ONLY} en/data/test_b{ONLY} fr/a", config(data_dir="en")],
    "card: data_dir and files": ["en/a en/b a", config(data_dir="en", data_files=splits(dev="a.parquet"))],
    "card: only a name": ["train test", config("plain")],
    "card: default by name": ["a b", config("small", data_files="a.*"), config(data_files="b.*")],
    "card: default by flag": ["a b", config("x", data_files="a.*"), config("y", data_files="b.*", default=True)],
}
ASKED = {
    "a file without a word": ["train extra"],
    "two words in a name": ["train_test"],
    "two words in the folders": ["train/a train/dev/b"],
    "a stray file beside shards": [f"data/train{ONLY} test"],
    "one folder, several files": ["training_data/train training_data/test"],
    "near words": ["trainset testset"],
    "card: a file in two splits": ["a b", config(data_files=splits(train="*.parquet", test="b.*"))],
    "card: no default": ["a b", config("x", data_files="a.*"), config("y", data_files="b.*")],
}


@pytest.mark.parametrize("shape", AGREED)
def test_a_layout_gives_what_datasets_gives(shape):
    make(*AGREED[shape])
    assert ours() == theirs()


@pytest.mark.parametrize("shape", ASKED)
def test_a_doubtful_layout_gets_a_question(shape):
    make(*ASKED[shape])
    with pytest.raises(tfrebuild.ConfigError, match=r"input\.(splits|config)"):
        ours()


@pytest.mark.parametrize(
    ("files", "renamed", "warning"),
    [
        ("train eval", {"test": "eval"}, "'eval' keeps its name"),
        (f"data/part{ONLY}", {"part": "train"}, "would call the only split 'part'"),
    ],
)
def test_where_a_name_differs_from_that_of_datasets_it_is_said(files, renamed, warning):
    make(files)
    assert ours() == {renamed.get(split, split): ids for split, ids in theirs().items()}
    assert warning in Path("out/manifest.json").read_text()


def test_choosing_a_config(cli):
    make("small/train full/train", config("small", data_dir="small"), config("2020", data_dir="full"))
    assert ours(config=2020) == theirs(name="2020")
    assert "small/train.parquet" in Path("out/manifest.json").read_text()
    assert "Did you mean 'small'" in cli("convert", "hub", "--to", "x", "--set", "input.config=smal", status=2).err
    assert "no dataset card" in cli("inspect", "hub/small", "--set", "input.config=small", status=2).err
    assert "input.config" in cli("inspect", "hub").err
    assert "input.config" in cli("init", "hub", status=2).err
    Path("config.yaml").write_text(cli("init", "hub", "--set", "input.config=small").out)
    assert cli("plan", "config.yaml", "--json").json["read"] == 1


def test_a_card_that_cannot_be_followed_is_named(cli):
    make("data/a", config(data_files=splits(train="data/a*", test="data/b*")))
    assert "'test', of which no shard is here" in cli("head", "hub").err
    assert "only if its folder is the input" in cli("head", ".").err
    for broken in ("configs: [", "configs:\n- data_files: a", "configs:\n- {config_name: a, data_files: [{split: b}]}"):
        Path("hub/README.md").write_text(f"\ufeff---\r\n{broken}\r\n---\r\n")
        assert "README.md do not read" in cli("head", "hub", status=1).err
    make("", config(data_files="*.csv"))
    assert "lists no TFRecord" in cli("head", "hub", status=1).err
    assert cli("inspect", "hub/data/*", "--json").json["records"] == 1


def repository(folder, names, in_file=None):
    """With the labels 0 and 1, in that order."""
    label = datasets.ClassLabel(names=in_file) if in_file else datasets.Value("int64")
    rows = datasets.Dataset.from_dict({"label": [0, 1]}, datasets.Features({"label": label}))
    rows.to_parquet(f"{folder}/data/train{ONLY}.parquet")
    feature = {"name": "label", "dtype": {"class_label": {"names": {str(n): name for n, name in enumerate(names)}}}}
    front = {"dataset_info": {"features": [feature]}, "configs": [config(data_files=splits(train="data/train-*"))]}
    Path(folder, "README.md").write_text(f"---\n{yaml.safe_dump(front)}---\n")
    return folder


def test_the_class_names_of_a_card_count():
    sources = {"a": repository("a", ["neg", "pos"]), "b": repository("b", ["pos", "neg"])}
    tfrebuild.rebuild({"input": {"sources": sources}, "output": {"path": "out", "format": "parquet", "shuffle": False}})

    def names(folder):
        rows = load_dataset(folder)["train"]
        return rows.features["label"].int2str(list(rows["label"]))

    assert names("out") == names("a") + names("b") == ["neg", "pos", "pos", "neg"]


def test_the_names_of_the_default_config_reach_the_output():
    repository("hub", ["neg", "pos"])
    front = yaml.safe_load(Path("hub/README.md").read_text().strip("-\n"))
    other = {"config_name": "other", "features": [{"name": "label", "dtype": "int64"}]}
    front["dataset_info"] = [front["dataset_info"] | {"config_name": "default"}, other]
    front["configs"].append(config("other", data_files="other/*"))
    Path("hub/README.md").write_text(f"---\n{yaml.safe_dump(front)}---\n")
    tfrebuild.rebuild({"input": "hub", "output": {"path": "out", "format": "parquet"}})
    assert load_dataset("out")["train"].features == load_dataset("hub")["train"].features


def test_a_card_and_its_files_must_number_the_classes_alike():
    repository("hub", ["pos", "neg"], in_file=["neg", "pos"])
    with pytest.raises(tfrebuild.DataError, match="number the classes of 'label' differently"):
        tfrebuild.rebuild({"input": "hub", "output": "out"})
    assert tfrebuild.rebuild({"input": "hub/data/*", "output": "out"})["schema"]["fields"][0]["names"] == ["neg", "pos"]


def test_a_reading_option_of_a_card_is_not_passed_over():
    make("unused", config(data_files="d.csv", column_names=["text", "id"], sep=","))
    Path("hub/d.csv").write_text("good,one\nbad,two\n")
    with pytest.raises(tfrebuild.DataError, match=r"(?s)has `column_names`.*`input.header`"):
        ours()
    assert ours(header=["text", "id"]) == {"train": ["one", "two"]}


def test_a_card_below_the_input_keeps_its_test_split_out_of_train():
    make("a b", config(data_files=splits(train="a.parquet", test="b.parquet")))
    shutil.make_archive("hub", "zip", ".", "hub")
    with pytest.raises(tfrebuild.ConfigError, match=r"(?s)b.parquet in 'test'.*Take \S*hub.zip/hub as the input"):
        ours(files="hub.zip")
    assert ours(files="hub.zip/hub") == theirs()


def test_class_names_that_do_not_read_stop_the_run():
    repository("hub", ["neg", "pos"])
    Path("hub/README.md").write_text(Path("hub/README.md").read_text().replace("'1': pos", "'2': pos"))
    with pytest.raises(tfrebuild.DataError, match=r"the class names of the dataset card .* do not read"):
        tfrebuild.rebuild({"input": "hub", "output": "out"})


def test_a_reading_option_counts_in_a_card_below_the_input():
    Path("hub").mkdir()
    make("", config(data_files="d.csv", skiprows=1))
    Path("hub/d.csv").write_text("a,b\ntext,id\ngood,one\n")
    shutil.make_archive("hub", "zip", ".", "hub")
    with pytest.raises(tfrebuild.DataError, match="has `skiprows`"):
        ours(files="hub.zip")
